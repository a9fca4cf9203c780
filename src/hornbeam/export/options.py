"""Validation of the options shared by the text, rule and plot exporters."""

from typing import Any, Literal

import numpy as np

from hornbeam.data.labels import list_labels
from hornbeam.exceptions import InputError
from hornbeam.export.columns import find_used_columns
from hornbeam.export.formatting import escape_unprintable
from hornbeam.model.model import Model

# max_categories="auto" lists all categories if leaf count * category count, a bound on the output, is within the limit.
MAX_COMPLETE_LISTING_SIZE, AUTO_MAX_CATEGORIES = 2_000_000, 10

CategoryLimit = int | Literal["auto"] | None


def validate_optional_count(name: str, value: Any, minimum: int) -> None:
    """Raise `InputError` unless the `value` of parameter `name` is None or an integer >= `minimum`."""
    if value is not None:
        validate_count(name, value, minimum)


def validate_count(name: str, value: Any, minimum: int) -> None:
    """Raise `InputError` unless the `value` of parameter `name` is an integer >= `minimum`. Booleans are rejected."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < minimum:
        raise InputError(f"{name} must be an integer >= {minimum}; got {value!r}.")


def resolve_max_categories(model: Model, max_categories: CategoryLimit) -> int | None:
    """Validate `max_categories`, and return the maximum length of a category list of `model`, or None for no limit."""
    if isinstance(max_categories, str):
        if max_categories != "auto":
            raise InputError(f"max_categories must be 'auto', None or an integer >= 1; got {max_categories!r}.")
        category_count = int(model.schema.category_counts[find_used_columns(model)].sum())
        return None if model.trees.leaf_count * category_count <= MAX_COMPLETE_LISTING_SIZE else AUTO_MAX_CATEGORIES
    validate_optional_count("max_categories", max_categories, 1)
    return max_categories


def resolve_feature_names(model: Model, feature_names: Any) -> list[str]:
    """Return the printable `feature_names`, or the column names of `model` if it is None."""
    return list(map(escape_unprintable, resolve_names(feature_names, model.schema.names, "feature_names")))


def resolve_class_names(model: Model, class_names: Any) -> list[str]:
    """Return the printable `class_names`, or the class labels of `model` if it is None. Empty for regression."""
    return list(
        map(escape_unprintable, resolve_names(class_names, list_labels(model.target_schema.classes), "class_names"))
    )


def resolve_names(user_names: Any, default_names: list[Any], parameter: str) -> list[str]:
    """Return `user_names`, the value of `parameter`, as strings, or `default_names` if it is None."""
    if user_names is not None:
        if isinstance(user_names, str) or not hasattr(user_names, "__len__"):
            raise InputError(f"{parameter} must be a list of names; got {user_names!r}.")
        if len(user_names) != len(default_names):
            raise InputError(f"{parameter} has {len(user_names)} names; expected {len(default_names)} for this model.")
    return [str(name) for name in (default_names if user_names is None else user_names)]
