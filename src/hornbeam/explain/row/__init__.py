"""Text explanations of a single prediction."""

from hornbeam.explain.row.dispatch import explain_row

__all__ = ["explain_row"]
