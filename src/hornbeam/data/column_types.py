"""The column types that a model distinguishes."""

from enum import StrEnum


class ColumnType(StrEnum):
    """The logical type of a column. The values are stored in model files."""

    NUMBER = "number"
    BOOLEAN = "boolean"
    DATE = "date"  # with or without a time of day
    CATEGORY = "category"
