"""Export of a model as one SQL query."""

from hornbeam.export.sql.query import export_sql

__all__ = ["export_sql"]
