"""The prediction tasks. The command line's help imports this module, so it has no dependencies."""

from enum import StrEnum


class Task(StrEnum):
    CLASSIFICATION = "classification"
    REGRESSION = "regression"
