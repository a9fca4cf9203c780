"""Generate reference.md from the code. Run it after changing a public name, a default or a docstring."""

import inspect
import re
from annotationlib import Format
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import hornbeam
from hornbeam.estimators.base import Classifier, Estimator
from hornbeam.estimators.parameters import (
    CLASS_NAME_PREFIXES,
    PARAMETERS,
    Parameter,
    format_constraints,
    get_model_type,
)

PAGE = Path(__file__).with_name("reference.md")
PUBLIC_OBJECTS: dict[str, Any] = {name: getattr(hornbeam, name) for name in hornbeam.__all__}
ESTIMATORS = [value for value in PUBLIC_OBJECTS.values() if isinstance(value, type) and issubclass(value, Estimator)]

# Descriptions of the methods that the estimators inherit from scikit-learn.
INHERITED_METHODS = {
    "get_params": "Return the parameters as a dict.",
    "score": "Return the accuracy of a classifier, or the R² of a regressor.",
    "set_params": "Set parameters, and return the estimator.",
}
SECTION_TITLE = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)
SECTION_ENTRY = re.compile(r"^(\S.*)((?:\n(?: .*)?$)*)", re.MULTILINE)  # a heading and its indented description
SECTION_COLUMNS = {"Parameters": "Parameter", "Returns": "Returns", "Raises": "Raises", "Warns": "Warns"}


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in row) + " |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines])


def format_signature(name: str, function: Callable[..., Any]) -> str:
    """Format a call of `function` as `name`, without annotations and without `self`."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    unannotated = [
        parameter.replace(annotation=parameter.empty) for parameter in parameters if parameter.name != "self"
    ]
    return f"{name}{inspect.Signature(unannotated)}"


def parse_docstring(documented: Any) -> tuple[str, dict[str, str]]:
    """Return the text before the first numpydoc section of `documented`, and the sections by title."""
    description, *parts = SECTION_TITLE.split(inspect.getdoc(documented) or "")
    return description.strip(), dict(zip(parts[::2], parts[1::2], strict=True))


def format_section(title: str, body: str) -> str:
    """Format a numpydoc section as a table if it lists entries, and otherwise as text."""
    if title not in SECTION_COLUMNS:
        return body.strip()
    rows = []
    for heading, description in SECTION_ENTRY.findall(body):
        name, _, type_name = heading.partition(" : ")
        rows.append([f"`{name}`", type_name, description])
    if any(type_name for _, type_name, _ in rows):
        return format_table([SECTION_COLUMNS[title], "Type", "Description"], rows)
    return format_table([SECTION_COLUMNS[title], "Description"], (row[::2] for row in rows))


def format_function(name: str, function: Callable[..., Any]) -> str:
    description, sections = parse_docstring(function)
    tables = (format_section(title, body) for title, body in sections.items())
    return "\n\n".join([f"### {name}", f"`{format_signature(name, function)}`", description, *tables])


def format_parameter_row(name: str, parameter: Parameter) -> list[str]:
    model_descriptions = (
        f"**{', '.join(CLASS_NAME_PREFIXES[model_type] for model_type in model_types)}:** {text}"
        for model_types, text in parameter.model_descriptions.items()
    )
    description = " ".join([parameter.description, *model_descriptions])
    return [
        f"`{name}`",
        description,
        format_constraints(parameter.constraints),
        "yes" if parameter.is_cli_option else "no",
    ]


def format_default(estimator_class: type[Estimator], name: str) -> str:
    parameter = inspect.signature(estimator_class).parameters.get(name)
    if parameter is None:
        return "—"
    constraints = estimator_class._constraint_overrides.get(name)
    return f"`{parameter.default!r}`" + (f" (accepts {format_constraints(constraints)})" if constraints else "")


def format_model_type(model_type: str) -> str:
    """Format the constructors and the parameter defaults of the estimators of `model_type`."""
    estimators = [cls for cls in ESTIMATORS if get_model_type(cls) == model_type]
    constructors = []
    for cls in estimators:
        parameters = inspect.signature(cls).parameters.values()
        positional_names = [parameter.name for parameter in parameters if parameter.kind != parameter.KEYWORD_ONLY]
        description = " ".join(parse_docstring(cls)[0].split())
        constructors.append(f"- `{cls.__name__}({', '.join([*positional_names, '*', '…'])})`: {description}")
    rows = (
        [f"`{name}`", *(format_default(cls, name) for cls in estimators)]
        for name, parameter in PARAMETERS.items()
        if model_type in parameter.model_types
    )
    defaults = format_table(["Parameter", *(cls.__name__ for cls in estimators)], rows)
    return "\n\n".join([f"### {CLASS_NAME_PREFIXES[model_type]}", "\n".join(constructors), defaults])


def format_estimator_names(estimators: list[type[Estimator]]) -> str:
    """Abbreviate `estimators`, as in "all", "all classifiers" or "Bagging, RandomForest regressors"."""
    model_types = dict.fromkeys(map(get_model_type, estimators))
    classifiers = [cls for cls in ESTIMATORS if issubclass(cls, Classifier)]
    regressors = [cls for cls in ESTIMATORS if cls not in classifiers]
    for suffix, group in (("", ESTIMATORS), (" classifiers", classifiers), (" regressors", regressors)):
        if estimators == group:
            return f"all{suffix}"
        if estimators == [cls for cls in group if get_model_type(cls) in model_types]:
            return ", ".join(CLASS_NAME_PREFIXES[model_type] for model_type in model_types) + suffix
    return ", ".join(cls.__name__ for cls in estimators)


def get_method_rows(estimator_class: type[Estimator]) -> Iterable[tuple[str, ...]]:
    for name, method in inspect.getmembers_static(estimator_class, inspect.isfunction):
        if name in INHERITED_METHODS:
            yield format_signature(name, method), INHERITED_METHODS[name]
        elif not name.startswith("_") and method.__module__.startswith("hornbeam."):
            yield format_signature(name, method), parse_docstring(method)[0]


def get_attribute_rows(estimator_class: type[Estimator]) -> Iterable[tuple[str, ...]]:
    for heading, description in SECTION_ENTRY.findall(parse_docstring(estimator_class)[1]["Attributes"]):
        yield *heading.split(" : "), description.strip()


def format_members(header: Sequence[str], get_rows: Callable[[type[Estimator]], Iterable[tuple[str, ...]]]) -> str:
    """Format the distinct rows of all estimators, inserting the estimators that have each as the second column."""
    estimators_by_row = defaultdict(list)
    for estimator_class in ESTIMATORS:
        for row in get_rows(estimator_class):
            estimators_by_row[row].append(estimator_class)
    rows = (
        [f"`{name}`", format_estimator_names(estimators), *cells]
        for (name, *cells), estimators in sorted(estimators_by_row.items())
    )
    return format_table(header, rows)


def build_reference() -> str:
    """Return the Markdown text of the reference."""
    parameter_rows = (format_parameter_row(name, parameter) for name, parameter in PARAMETERS.items())
    exception_rows = (
        [f"`{name}`", f"`{value.__bases__[0].__name__}`", parse_docstring(value)[0]]
        for name, value in PUBLIC_OBJECTS.items()
        if isinstance(value, type) and issubclass(value, Exception)
    )
    parts = [
        "# Reference",
        "Every name here is imported from `hornbeam`. `python docs/make_reference.py` generates this page.",
        "## Parameters",
        "The last column shows whether `hornbeam fit` has the parameter as an option: `--max-depth` for `max_depth`.",
        format_table(["Parameter", "Description", "Valid values", "Option"], parameter_rows),
        "## Estimators and their defaults",
        "Parentheses show where an estimator's valid values differ from those above.",
        *map(format_model_type, CLASS_NAME_PREFIXES),
        "## Methods",
        "`help()` on a method also shows its parameters and results.",
        format_members(["Method", "Estimators", "Description"], get_method_rows),
        "## Fitted attributes",
        format_members(["Attribute", "Estimators", "Type", "Description"], get_attribute_rows),
        "## Functions",
        *(format_function(name, value) for name, value in PUBLIC_OBJECTS.items() if inspect.isfunction(value)),
        "## Errors and warnings",
        format_table(["Class", "Base class", "Description"], exception_rows),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(build_reference(), encoding="utf-8")
