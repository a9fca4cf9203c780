"""The options of `hornbeam fit` that are generated from the estimator parameter table."""

import ast
from collections.abc import Iterator
from typing import Annotated, Any

import typer

from hornbeam.cli.options import build_option_group, to_option_name
from hornbeam.estimators.parameters import (
    ALL_MODELS,
    BAGGED_MODELS,
    BOOLEAN,
    BOOSTED_MODELS,
    ENSEMBLES,
    PARAMETERS,
    QUINLAN_MODELS,
    ModelTypes,
    Parameter,
    format_constraints,
)

# The help panels in display order: the title, and the model types that it names. See `_select_panel`.
_ALL_MODELS_PANEL = ("All models", ALL_MODELS)
_TREE_GROWTH_PANEL = ("Tree growth", ())
_MODEL_PANELS = (
    ("Ensembles", ENSEMBLES),
    ("Forests and bagging", BAGGED_MODELS),
    ("Boosting", BOOSTED_MODELS),
    ("Gradient boosting", ("boost",)),
    ("ID3, C4.5 and C5.0", QUINLAN_MODELS),
)


def _add_meta_estimators(model_types: ModelTypes, parameter: Parameter) -> ModelTypes:
    """Extend `model_types` with bagging and AdaBoost if they pass `parameter` to their base tree."""
    if "tree" not in model_types:
        return model_types
    meta_estimators = set(PARAMETERS["estimator"].model_types) - set(parameter.model_types)
    return tuple(name for name in ALL_MODELS if name in model_types or name in meta_estimators)


def _select_panel(model_types: ModelTypes) -> tuple[str, ModelTypes]:
    """Return the panel for an option of `model_types`: the narrowest that covers them, or else tree growth."""
    if set(model_types) == set(ALL_MODELS):
        return _ALL_MODELS_PANEL
    candidates = (panel for panel in _MODEL_PANELS if set(model_types) <= set(panel[1]))
    return min(candidates, key=lambda panel: len(panel[1]), default=_TREE_GROWTH_PANEL)


def _format_help(parameter: Parameter, *, lists_model_types: bool) -> str:
    sentences = [parameter.description]
    for model_types, text in parameter.model_descriptions.items():
        # A base tree accepts only a subset of a single tree's values, so a text for single trees does not apply to it.
        names = model_types if model_types == ("tree",) else _add_meta_estimators(model_types, parameter)
        sentences.append(f"With {', '.join(names)}: {text}")
    sentences.append(f"Accepts {format_constraints(parameter.constraints)}.")
    if BOOLEAN in parameter.constraints:
        sentences.append("Without a value, it is True.")
    if lists_model_types:
        sentences.append(f"[models: {', '.join(_add_meta_estimators(parameter.model_types, parameter))}]")
    return " ".join(sentences).lstrip()


def _generate_options() -> Iterator[tuple[str, Any]]:
    """Yield the name and the Typer annotation of each option, ordered by panel."""
    for panel in (_ALL_MODELS_PANEL, _TREE_GROWTH_PANEL, *_MODEL_PANELS):
        title, panel_model_types = panel
        if panel in _MODEL_PANELS:
            title += f" (--model {', '.join(panel_model_types)})"
        for name, parameter in PARAMETERS.items():
            model_types = _add_meta_estimators(parameter.model_types, parameter)
            if parameter.is_cli_option and _select_panel(model_types) == panel:
                option = typer.Option(
                    metavar="[VALUE]" if BOOLEAN in parameter.constraints else "VALUE",
                    help=_format_help(parameter, lists_model_types=set(model_types) != set(panel_model_types)),
                    rich_help_panel=title,
                )
                yield name, Annotated[str | None, option]


def expand_boolean_flags(arguments: list[str]) -> list[str]:
    """Rewrite `--rules` as `--rules=true` and `--no-rules` as `--rules=false`, because Typer has no optional values."""
    if arguments[:1] != ["fit"]:
        return arguments
    constraints_by_flag = {
        to_option_name(name): parameter.constraints
        for name, parameter in PARAMETERS.items()
        if parameter.is_cli_option and BOOLEAN in parameter.constraints
    }
    expanded = []
    for argument, next_argument in zip(arguments, [*arguments[1:], ""], strict=True):
        negated_flag = to_option_name(argument.removeprefix("--no-"))
        if argument in constraints_by_flag:
            value = _parse_literal(next_argument)
            is_valid_value = any(constraint.accepts(value) for constraint in constraints_by_flag[argument])
            # A following number is reported as an invalid value, rather than treated as a file name.
            expanded.append(argument if is_valid_value or next_argument.isdigit() else f"{argument}=true")
        elif argument.startswith("--no-") and negated_flag in constraints_by_flag:
            expanded.append(f"{negated_flag}=false")
        else:
            expanded.append(argument)
    return expanded


def _parse_literal(text: str) -> Any:
    """Parse `text` as a Python literal, such as `4`, `0.5` or `{'a': 2}`. Anything else remains a string."""
    try:
        return {"none": None, "true": True, "false": False}[text.lower()]
    except KeyError:
        try:
            return ast.literal_eval(text)
        except ValueError, SyntaxError, TypeError:
            return text


with_model_options = build_option_group("parameters", dict(_generate_options()), _parse_literal)
