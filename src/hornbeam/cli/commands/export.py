"""The `hornbeam export` command. It does not import scikit-learn."""

import io
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hornbeam
from hornbeam.cli.commands.show import to_tree_index
from hornbeam.cli.options import to_option_name
from hornbeam.exceptions import InputError
from hornbeam.files.atomic import replace_atomically
from hornbeam.files.model_file import read_model
from hornbeam.model.model import Model

PNG_DPI = 150
PNG_MAX_PIXELS = 100_000_000


@dataclass(frozen=True)
class ExportFormat:
    """One value of `--to`."""

    render: Callable[..., str | bytes]  # takes a model, and imports its dependencies only when called
    options: tuple[str, ...] = ()  # the options that it accepts in addition to `tree`
    is_diagram: bool = False  # `render` takes the ensemble and `tree`, so that it can label the tree it draws
    is_binary: bool = False


def _wrap_public_exporter(function_name: str, **fixed_options: Any) -> Callable[..., str]:
    """Return a function that lazily looks up `function_name` in `hornbeam`, and calls it with `fixed_options`."""
    return lambda model, **options: getattr(hornbeam, function_name)(model, **fixed_options, **options)


def _render_png(model: Model, **options: Any) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(1, 1))  # `plot_tree` enlarges the figure
    ax = figure.add_axes((0, 0, 1, 1))
    hornbeam.plot_tree(model, ax=ax, filled=True, rounded=True, impurity=False, counts=False, precision=None, **options)
    if figure.get_size_inches().prod() * PNG_DPI**2 > PNG_MAX_PIXELS:
        raise InputError("The tree is too large for a PNG. Lower --max-depth, or use --to svg.")
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=PNG_DPI)
    return stream.getvalue()


def _render_sql(model: Model, **options: Any) -> str:
    from hornbeam.export.sql.names import split_qualified_name

    if "table" in options:
        options["table"] = split_qualified_name(options["table"])
    return hornbeam.export_sql(model, **options)


def _render_onnx(model: Model) -> bytes:
    from hornbeam.export.onnx import serialize_onnx

    return serialize_onnx(model)


FORMATS = {
    "text": ExportFormat(_wrap_public_exporter("export_text"), ("max_depth", "max_categories")),
    "rules": ExportFormat(_wrap_public_exporter("export_rules"), ("max_categories",)),
    "sql": ExportFormat(_render_sql, ("dialect", "table", "keep", "fold_case")),
    "onnx": ExportFormat(_render_onnx, is_binary=True),
    "dot": ExportFormat(
        _wrap_public_exporter("export_graphviz", filled=True, rounded=True, precision=None),
        ("max_depth",),
        is_diagram=True,
    ),
    "svg": ExportFormat(_wrap_public_exporter("export_svg"), ("max_depth",), is_diagram=True),
    "png": ExportFormat(_render_png, ("max_depth",), is_diagram=True, is_binary=True),
}


def write_export(model_path: Path, format_name: str, output_path: Path | None, options: dict[str, Any]) -> None:
    """Export the model in `model_path` as `format_name` to `output_path`, or to standard output if it is None."""
    export_format = FORMATS.get(format_name.lower())
    if export_format is None:
        raise InputError(f"--to cannot be {format_name!r}; expected one of {', '.join(FORMATS)}.")
    if export_format.is_binary and output_path is None and sys.stdout.isatty():
        raise InputError(f"Cannot write binary {format_name} output to a terminal. Pass a file with --output.")
    if unsupported := [name for name in options if name not in ("tree", *export_format.options)]:
        supported_formats = ", ".join(name for name, other in FORMATS.items() if unsupported[0] in other.options)
        raise InputError(
            f"{to_option_name(unsupported[0])} does not apply to --to {format_name}. "
            f"It applies to --to {supported_formats} only."
        )
    content = _render_model(read_model(model_path), export_format, **options)
    if output_path is not None:
        with replace_atomically(output_path) as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
    elif isinstance(content, str):
        sys.stdout.write(content)
    else:
        sys.stdout.buffer.write(content)


def _render_model(model: Model, export_format: ExportFormat, tree: int | None = None, **options: Any) -> str | bytes:
    """Render `model`, or only its tree with the 1-based number `tree`."""
    if model.is_rule_set and export_format.is_diagram:
        raise InputError("This model is a rule set, and has no tree to draw. Use --to rules.")
    if tree is None:
        return export_format.render(model, **options)
    if export_format.is_diagram:
        return export_format.render(model, tree=to_tree_index(model, tree), **options)
    return export_format.render(model.extract_tree_model(to_tree_index(model, tree)), **options)
