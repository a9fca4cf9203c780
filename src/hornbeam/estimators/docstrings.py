"""Generation of the `Parameters` and `Attributes` sections of the public estimators' docstrings."""

import re
import sys
from dataclasses import fields
from typing import Any

from hornbeam.estimators.parameters import BOOLEAN, PARAMETERS, Constraint, get_model_type

# Matches one line of a wrapped paragraph. `textwrap` would be several times slower, and this runs at import.
_WRAPPED_LINE = re.compile(r"(\S.{0,83})(?: |$)")


def document_estimator[Class: type](estimator_class: Class) -> Class:
    """Append the numpydoc sections to the docstring of `estimator_class`, which must already be a dataclass."""
    if sys.flags.optimize < 2:  # `python -OO` removes the docstrings that the sections are built from
        sections = (_format_parameters(estimator_class), _format_attributes(estimator_class))
        estimator_class.__doc__ = "\n\n".join([str(estimator_class.__doc__).rstrip(), *sections]) + "\n"
    return estimator_class


def _format_parameters(estimator_class: Any) -> str:
    """Format the constructor's parameters, in the order of its signature, from the parameter table."""
    model_type = get_model_type(estimator_class)
    entries = ["Parameters\n----------"]
    for field in sorted(fields(estimator_class), key=lambda field: bool(field.kw_only)):
        parameter = PARAMETERS[field.name]
        constraints = estimator_class._constraint_overrides.get(field.name, parameter.constraints)
        heading = f"{field.name} : {' or '.join(map(_format_type, constraints))}, default={field.default!r}"
        entries.append(_format_entry(heading, parameter.describe(model_type)))
    return "\n".join(entries)


def _format_attributes(estimator_class: type) -> str:
    """Format the fitted attributes, which are properties with a docstring of the form "type : description"."""
    entries = ["Attributes\n----------"]
    for name in dir(estimator_class):
        if name.endswith("_") and not name.startswith("_"):
            type_name, _, description = getattr(estimator_class, name).__doc__.partition(" : ")
            entries.append(_format_entry(f"{name} : {type_name}", description))
    return "\n".join(entries)


def _format_type(constraint: Constraint) -> str:
    """Format `constraint` as a numpydoc type, such as "bool", "{'soft', 'hard'}" or "integer >= 1"."""
    if constraint is BOOLEAN:
        return "bool"
    if constraint.description.startswith("'"):
        return f"{{{constraint.description}}}"
    return constraint.description.removeprefix("a ").removeprefix("an ")


def _format_entry(heading: str, description: str) -> str:
    return "\n    ".join([heading, *_WRAPPED_LINE.findall(" ".join(description.split()))])
