"""Export of a model as an ONNX graph that reads the raw columns. docs/onnx.md describes its inputs and outputs."""

import os
from typing import Any

from hornbeam.exceptions import InputError
from hornbeam.files.atomic import replace_atomically
from hornbeam.model.model import get_model


def export_onnx(model: Any, path: str | os.PathLike[str]) -> None:
    """Write a fitted model to an ONNX file.

    The graph has one 1-D input per column, the output `prediction` and, for a classifier, the output `probabilities`.
    Exporting requires the `onnx` package. Running the graph requires opset 21 and `ai.onnx.ml` 5.

    Parameters
    ----------
    model : estimator
        A fitted Hornbeam estimator. `C45Classifier`, and `C50Classifier` without `rules=True`, are not supported.
    path : str or path-like
        The output file. An existing file is replaced atomically.

    Raises
    ------
    InputError
        If the model is not supported, a column name is empty or equals an output name, the graph exceeds 2 GB, or
        `onnx` is not installed.
    """
    content = serialize_onnx(model)
    with replace_atomically(path) as file:
        file.write(content)


def serialize_onnx(model: Any) -> bytes:
    """Return the content of the ONNX file for the fitted `model`."""
    fitted_model = get_model(model)
    if fitted_model.trees.uses_fractional_instances:
        raise InputError(
            f"ONNX cannot represent this {fitted_model.estimator_name}, which sends a missing value or an unseen "
            "category down every branch. C50Classifier(rules=True) and all other model types can be exported."
        )
    try:
        import onnx  # noqa: F401
    except ImportError:
        raise InputError("Exporting to ONNX requires the onnx package: pip install 'hornbeam[onnx]'") from None
    from hornbeam.export.onnx.outputs import build_graph

    try:
        return build_graph(fitted_model).serialize(fitted_model.estimator_name)
    except UnicodeEncodeError as error:
        raise InputError(f"ONNX stores text as UTF-8, which cannot encode {error.object!r}.") from None
