"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from hornbeam.data.task import Task

Command = Callable[..., None]

INPUT_PANEL = "Input table"
OUTPUT_PANEL = "Output"


class PanelCommand(TyperCommand):
    """A command whose help groups the options by `rich_help_panel`, which Typer does only with the slower Rich."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": [], INPUT_PANEL: [], OUTPUT_PANEL: []}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.capitalize()}s"
            if record := parameter.get_help_record(ctx):
                panels.setdefault(title, []).append(record)
        for title, records in panels.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


def infer_task_from_parameters(parameters: dict[str, Any]) -> Task | None:
    """Return the task that `criterion`, `loss` or `class_weight` in `parameters` implies, if any."""
    from hornbeam.tree.criteria import CRITERIA

    criterion = CRITERIA.get(str(parameters.get("criterion")))
    loss = parameters.get("loss")
    if (criterion and criterion.is_classification) or loss == "log_loss" or "class_weight" in parameters:
        return Task.CLASSIFICATION
    return Task.REGRESSION if criterion or loss else None


@dataclass(frozen=True)
class TableFile:
    """An input table and how to read it."""

    path: Path
    read_options: dict[str, Any]  # the options of `read_table` that the user passed


@dataclass(frozen=True)
class ColumnOptions:
    """The options that describe a training table's columns, before their names are matched to the file."""

    targets: list[str]
    dropped: list[str]
    type_overrides: list[str]  # the values of `--kind`, in the form COLUMN=KIND
    task: Task | None


def _create_input_option(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel=INPUT_PANEL, **settings)


DataPath = Annotated[
    Path, typer.Argument(help="A CSV, TSV, Parquet, Excel, JSON or ARFF file, or a .gz or .zip of one.")
]
ModelPath = Annotated[Path, typer.Argument(help="A .hbm model file.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the results as JSON.", rich_help_panel=OUTPUT_PANEL)]
TreeOption = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Select one tree of an ensemble, starting at 1.")
]
MaxDepthOption = Annotated[int | None, typer.Option(min=0, metavar="N", help="Collapse the tree below this depth.")]
KeepOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Copy an input column, such as an ID, to the output.")
]
TargetOption = Annotated[
    list[str],
    _create_input_option(metavar="COLUMN", help="Target column. Repeat the option for multi-output regression."),
]
TargetOverrideOption = Annotated[
    list[str] | None, _create_input_option(metavar="COLUMN", help="Target column, if its name differs from training.")
]
TaskOption = Annotated[Task | None, _create_input_option(help="Override the task inferred from the target's values.")]
DropOption = Annotated[
    list[str] | None, _create_input_option(metavar="COLUMN", help="Exclude a column from the features.")
]
ColumnTypeOption = Annotated[
    list[str] | None,
    _create_input_option(
        metavar="COLUMN=KIND", help="Override a column's inferred type: number, boolean, date or category."
    ),
]

_FILE_OPTIONS = {
    "encoding": Annotated[
        str | None, _create_input_option(metavar="NAME", help="Encoding of a text file, such as cp949.")
    ],
    "separator": Annotated[
        str | None, _create_input_option(metavar="CHARACTER", help="Field separator: a character, 'tab' or 'space'.")
    ],
    "decimal": Annotated[str | None, _create_input_option(metavar="CHARACTER", help="Decimal mark: '.' or ','.")],
    "header": Annotated[
        bool | None, _create_input_option("--header/--no-header", help="Whether the first row contains column names.")
    ],
    "names": Annotated[
        str | None, _create_input_option(metavar="A,B,C", help="Column names for a file without a header.")
    ],
    "sheet": Annotated[
        str | None, _create_input_option(metavar="NAME", help="Workbook sheet: a name, or a position starting at 1.")
    ],
    "day_first": Annotated[
        bool | None, _create_input_option("--day-first/--month-first", help="Date order of values such as 03/04/2026.")
    ],
    "year_first": Annotated[bool | None, _create_input_option("--year-first", help="Read 26.03.01 as 1 March 2026.")],
}


def to_option_name(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def format_arguments(values: dict[str, Any]) -> list[str]:
    """Return the command-line arguments that pass `values`, which are by parameter name. A list repeats its option."""
    negated_flags = {"header": "--no-header", "day_first": "--month-first"}
    arguments = []
    for name, value in values.items():
        if isinstance(value, bool):
            arguments.append(to_option_name(name) if value else negated_flags[name])
        elif value is not None:
            for item in value if isinstance(value, list) else [value]:
                arguments += [to_option_name(name), str(item)]
    return arguments


def build_option_group(
    group_name: str, options: dict[str, Any], convert: Callable[[Any], Any]
) -> Callable[[Command], Command]:
    """Return a decorator that replaces a command's parameter `group_name` with `options` in its signature.

    The parameter receives a dict of the options that the user passed, with `convert` applied to each value.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run_command(**arguments: Any) -> None:
            group = {name: convert(value) for name in options if (value := arguments.pop(name)) is not None}
            command(**arguments, **{group_name: group})

        kept = [parameter for name, parameter in inspect.signature(command).parameters.items() if name != group_name]
        added = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in options.items()
        ]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in kept + added}
        vars(run_command)["__signature__"] = inspect.Signature(kept + added)
        return run_command

    return decorate


with_file_options = build_option_group("file_options", _FILE_OPTIONS, lambda value: value)
