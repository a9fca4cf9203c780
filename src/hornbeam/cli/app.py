"""The Typer application: the commands and their options.

Each command imports its implementation lazily, so that it does not load the dependencies of the others. The docstrings
of the commands are their help texts, and their parameter names are the option names.
"""

from pathlib import Path
from typing import Annotated, Any

import typer

import hornbeam
from hornbeam.cli.model_options import with_model_options
from hornbeam.cli.options import (
    OUTPUT_PANEL,
    ColumnOptions,
    ColumnTypeOption,
    DataPath,
    DropOption,
    JsonFlag,
    KeepOption,
    MaxDepthOption,
    ModelPath,
    PanelCommand,
    TableFile,
    TargetOption,
    TargetOverrideOption,
    TaskOption,
    TreeOption,
    format_arguments,
    infer_task_from_parameters,
    to_option_name,
    with_file_options,
)
from hornbeam.cli.output import print_message
from hornbeam.cli.validation_options import ValidationOptions, WeightOption, with_validation_options
from hornbeam.estimators.parameters import ALL_MODELS
from hornbeam.exceptions import InputError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 120},
)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False
) -> None:
    """Decision trees and ensembles for tabular data, without preprocessing."""
    if version or context.invoked_subcommand is None:
        print(f"hornbeam {hornbeam.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command(cls=PanelCommand)
@with_model_options
@with_validation_options
@with_file_options
def fit(
    data: DataPath,
    target: TargetOption,
    model: Annotated[str, typer.Option(metavar="TYPE", help=f"Model type: {', '.join(ALL_MODELS)}.")] = "tree",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="MODEL.hbm", help="Save the model.", rich_help_panel=OUTPUT_PANEL),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(metavar="REPORT.html", help="Write a self-contained HTML report.", rich_help_panel=OUTPUT_PANEL),
    ] = None,
    include_row_data: Annotated[
        bool,
        typer.Option(
            "--include-row-data",
            help="Also save row hashes, out-of-bag predictions and unused categories.",
            rich_help_panel=OUTPUT_PANEL,
        ),
    ] = False,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="ADDRESS",
            help="Dask scheduler address, or 'local'. The data path can be a directory or a glob.",
        ),
    ] = None,
    task: TaskOption = None,
    drop: DropOption = None,
    kind: ColumnTypeOption = None,
    json: JsonFlag = False,
    *,
    file_options: dict[str, Any],
    validation_options: dict[str, Any],
    parameters: dict[str, Any],
) -> None:
    """Fit a model, evaluate it on validation rows, and print it."""
    from hornbeam.cli.cluster import find_data_files, find_first_file, fit_on_cluster, print_cluster_summary
    from hornbeam.cli.commands.fit import print_fit_summary, save_and_confirm, write_fit_report
    from hornbeam.cli.fitting import FitSettings
    from hornbeam.cli.model_types import build_estimator
    from hornbeam.cli.training_table import read_training_table
    from hornbeam.cli.validation import fit_and_validate

    paths = [data] if cluster is None else find_data_files(data)
    if cluster is not None and report is not None:
        raise InputError("--report cannot be combined with --cluster, because it needs the table on one machine.")
    options = ValidationOptions(**validation_options)
    options.check_parameters(parameters)
    options.check_validation_path(*paths)
    for output_path in (output, report):
        _check_output_path(output_path, *paths, *filter(None, [options.validation]))
    if include_row_data and output is None:
        raise InputError("--include-row-data requires -o MODEL.hbm.")
    if report and output and report.resolve() == output.resolve():
        raise InputError("--report and --output name the same file.")
    column_options = ColumnOptions(target, drop or [], kind or [], task or infer_task_from_parameters(parameters))
    files = [TableFile(path, file_options) for path in paths]
    table = read_training_table(files[0] if cluster is None else find_first_file(files), column_options, options)
    estimator = build_estimator(model, table.task, parameters)
    if cluster is not None:
        fit_on_cluster(estimator, cluster, files, table, options)
        with save_and_confirm(estimator, table, output, include_row_data=include_row_data):
            print_cluster_summary(estimator, len(paths), options, as_json=json)
        return
    estimator, validation = fit_and_validate(estimator, table, FitSettings.from_options(options, table, files[0]))
    with save_and_confirm(estimator, table, output, include_row_data=include_row_data):
        print_fit_summary(estimator.model_, table, validation, options.metric, as_json=json)
    if report is not None:
        write_fit_report(estimator, table, validation, report)


@app.command(cls=PanelCommand)
@with_file_options
def predict(
    model: ModelPath,
    data: DataPath,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="A .csv, .tsv, .xlsx, .parquet or .jsonl file. Default: standard output.",
        ),
    ] = None,
    proba: Annotated[bool, typer.Option("--proba", help="Add the class probabilities.")] = False,
    keep: KeepOption = None,
    *,
    file_options: dict[str, Any],
) -> None:
    """Predict each row of a table."""
    from hornbeam.cli.commands.predict import write_predictions

    _check_output_path(output, model, data)
    write_predictions(model, TableFile(data, file_options), output, keep or [], with_probabilities=proba)


@app.command(cls=PanelCommand)
@with_file_options
def evaluate(
    model: ModelPath,
    data: DataPath,
    target: TargetOverrideOption = None,
    weight: WeightOption = None,
    json: JsonFlag = False,
    *,
    file_options: dict[str, Any],
) -> None:
    """Evaluate a model on a table that contains the target."""
    from hornbeam.cli.commands.evaluate import print_evaluation

    print_evaluation(model, TableFile(data, file_options), target, weight, as_json=json)


@app.command(cls=PanelCommand)
@with_file_options
def show(
    model: ModelPath,
    max_depth: MaxDepthOption = None,
    tree: TreeOption = None,
    working: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Recompute each node's candidate splits from this training table."),
    ] = None,
    target: TargetOverrideOption = None,
    json: JsonFlag = False,
    *,
    file_options: dict[str, Any],
) -> None:
    """Print a saved model and its feature importances."""
    from hornbeam.cli.commands.show import print_model, print_split_tables, read_selected_model

    if working is None and (file_options or target):
        option_name = to_option_name(next(iter(file_options), "target"))
        raise InputError(f"{option_name} applies only to the table of --working.")
    selected_model = read_selected_model(model, tree, max_depth, for_split_tables=working is not None)
    if working is None:
        print_model(selected_model, max_depth, as_json=json)
    else:
        print_split_tables(selected_model, TableFile(working, file_options), target, max_depth, as_json=json)


@app.command(cls=PanelCommand)
@with_file_options
def explain(
    model: ModelPath,
    data: DataPath,
    row: Annotated[int, typer.Option(min=0, metavar="N", help="Index of the row to explain, starting at 0.")],
    json: JsonFlag = False,
    *,
    file_options: dict[str, Any],
) -> None:
    """Explain the prediction for one row."""
    from hornbeam.cli.commands.explain import print_explanation

    print_explanation(model, TableFile(data, file_options), row, as_json=json)


@app.command(cls=PanelCommand)
def export(
    model: ModelPath,
    to: Annotated[str, typer.Option(metavar="FORMAT", help="Output format: text, rules, sql, dot, svg, png or onnx.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Output file. Default: standard output.")
    ] = None,
    tree: TreeOption = None,
    max_depth: MaxDepthOption = None,
    max_categories: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Categories listed per condition. Default: all, or 10 in a large model."),
    ] = None,
    dialect: Annotated[
        str | None, typer.Option(metavar="NAME", help="SQL dialect: sqlite, duckdb or postgres.")
    ] = None,
    table: Annotated[
        str | None, typer.Option(metavar="NAME", help="Table that the SQL query reads: TABLE or SCHEMA.TABLE.")
    ] = None,
    keep: KeepOption = None,
    fold_case: Annotated[
        bool, typer.Option("--fold-case", help="Lowercase the SQL names, as PostgreSQL does with unquoted ones.")
    ] = False,
) -> None:
    """Export a model to another format."""
    from hornbeam.cli.commands.export import write_export

    _check_output_path(output, model)
    options = {"tree": tree, "max_depth": max_depth, "dialect": dialect, "table": table, "keep": keep or None}
    options |= {"max_categories": max_categories, "fold_case": fold_case or None}
    write_export(model, to, output, {name: value for name, value in options.items() if value is not None})


@app.command(cls=PanelCommand)
@with_validation_options
@with_file_options
def compare(
    data: DataPath,
    target: TargetOption,
    task: TaskOption = None,
    drop: DropOption = None,
    kind: ColumnTypeOption = None,
    folds: Annotated[
        int | None, typer.Option(min=2, metavar="N", help="Number of cross-validation folds or periods. Default: 5.")
    ] = None,
    json: JsonFlag = False,
    *,
    file_options: dict[str, Any],
    validation_options: dict[str, Any],
) -> None:
    """Cross-validate every model type on the same folds."""
    from hornbeam.cli.commands.compare import print_comparison
    from hornbeam.cli.fitting import FitSettings
    from hornbeam.cli.training_table import read_training_table

    options = ValidationOptions(**validation_options)
    if folds not in (None, options.cv) and (names := options.select_passed("validation", "cv")):
        raise InputError(f"--folds cannot be combined with {names[0]}. Pass only one of them.")
    options.check_validation_path(data)
    file = TableFile(data, file_options)
    table = read_training_table(file, ColumnOptions(target, drop or [], kind or [], task), options)
    shared_options = {"target": target, "task": task, "drop": drop, "kind": kind} | file_options | validation_options
    fit_arguments = [str(data), *format_arguments(shared_options)]
    print_comparison(table, folds, FitSettings.from_options(options, table, file), fit_arguments, as_json=json)


@app.command()
def migrate(
    source: Annotated[Path, typer.Argument(metavar="OLD", help="Pickle or joblib file written with Hornbeam 0.1.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="Output file: .hbm for one estimator, .pkl for a Pipeline or any other object."
        ),
    ],
) -> None:
    """Convert a pickle of Hornbeam 0.1. This runs the pickle's code, so use it only on files that you trust."""
    _check_output_path(output, source)
    print_message(f"Unpickling {source}, which runs the code in it.")
    hornbeam.migrate(source, output)
    print_message(f"Saved {output}.")


@app.command(name="compile")
def compile_kernels() -> None:
    """Compile and cache the kernels for this machine."""
    from hornbeam.cli.commands.compile import compile_all_kernels

    compile_all_kernels()
    print_message("Hornbeam is compiled for this machine.")


def _check_output_path(output_path: Path | None, *input_paths: Path) -> None:
    """Reject an unusable `output_path` before the command runs, so that its result is not lost."""
    if output_path is None:
        return
    if output_path.is_dir():
        raise InputError(f"Cannot write {output_path}: it is a directory.")
    if not output_path.parent.is_dir():
        raise InputError(f"Cannot write {output_path}: its directory does not exist.")
    if output_path.exists() and any(path.exists() and output_path.samefile(path) for path in input_paths):
        raise InputError(f"{output_path} is also an input, and would be overwritten. Choose another output path.")
