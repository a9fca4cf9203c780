"""Conversion of the pickles of release 0.1, which name that release's internal classes and fields."""

import os
import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import joblib

from hornbeam.data.column_types import ColumnType
from hornbeam.estimators.base import Estimator
from hornbeam.estimators.base_ensemble import LazyEstimators
from hornbeam.estimators.persistence import save
from hornbeam.estimators.pickling import deserialize_fitted_model
from hornbeam.exceptions import ExternalModelError, InputError, UnseenCategoryWarning, warn_caller
from hornbeam.files.atomic import replace_atomically
from hornbeam.files.model_file import MAGIC, UnstorableValueError

PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


def migrate(source: str | os.PathLike[str], destination: str | os.PathLike[str]) -> None:
    """Convert a pickle or joblib file that was written with Hornbeam 0.1.

    Reading a pickle runs the code in it, so convert only files that you trust. Classes and functions of your own that
    the pickle refers to must be importable.

    Parameters
    ----------
    source : str or path-like
        The file to convert. It is not modified.
    destination : str or path-like
        The file to write. One fitted estimator becomes a `.hbm` model file, unless this path ends in `.pkl`, `.pickle`
        or `.joblib`. Anything else, such as a `Pipeline`, becomes a pickle that `pickle.load` and `joblib.load` read.

    Raises
    ------
    InputError
        If `source` cannot be unpickled, or if `destination` ends in `.hbm` and a model file cannot hold the content.
    """
    source, destination = Path(source), Path(destination)
    if source.exists() and destination.exists() and source.samefile(destination):
        raise InputError(f"destination is the source file {source}, which would be overwritten. Choose another path.")
    content = _load_legacy_pickle(source)
    suffix = destination.suffix.lower()
    if suffix not in PICKLE_SUFFIXES:
        try:
            return _save_model_file(content, destination)
        except UnstorableValueError as error:
            if suffix == ".hbm":
                raise InputError(
                    f"Cannot convert {source} to a model file. {error} Choose an output path that ends in .pkl."
                ) from None
    with replace_atomically(destination) as file:
        pickle.dump(content, file)


def _save_model_file(content: Any, path: Path) -> None:
    if not isinstance(content, Estimator) or type(content).__module__ != "hornbeam":
        raise UnstorableValueError(f"It holds a {type(content).__name__}, not one of Hornbeam's estimators.")
    if not content.__sklearn_is_fitted__():
        raise UnstorableValueError("The estimator is not fitted.")
    if not hasattr(content, "model_"):
        raise UnstorableValueError("Its base estimators are not Hornbeam's CART trees.")
    save(content, path, include_row_data=True)
    if names := [name for name, value in content.get_params(deep=False).items() if callable(value)]:
        warn_caller(
            UserWarning(f"A model file does not store the function in {names[0]}. Migrate to a .pkl file to keep it.")
        )


def _load_legacy_pickle(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            is_model_file = file.read(len(MAGIC)) == MAGIC
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if is_model_file:
        raise InputError(f"{path} is a model file, which opens without migration.")
    try:
        with _provide_legacy_modules():
            return joblib.load(path)  # it also reads plain pickles
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"Cannot unpickle {path}: {error}. Every class and function that it refers to must be importable; for "
            "those that a script defines, call hornbeam.migrate in that script."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # a corrupt pickle can raise any type
        raise InputError(f"{path} is not a valid pickle or joblib file ({type(error).__name__}: {error}).") from error


class _LegacyModel:
    """Turns into a `Model` or an `ExternalEnsemble` when it is unpickled.

    The fields of release 0.1's classes are mostly the keys of format 1.
    """

    def __setstate__(self, state: dict[str, Any]) -> None:
        schema, outcome = state["schema"], state["outcome"]
        stored = {
            "format": 1,
            "estimator": state["estimator"],
            "findings": state["findings"],
            "columns": [[column.name, column.kind, column.categories, column.step] for column in schema.columns],
            "ranges": [[column.low, column.high] for column in schema.columns],
            "fingerprint": schema.fingerprint,
            "is_named": schema.is_named,
            "targets": outcome.names,
            "classes": outcome.classes,
            "costs": outcome.costs,
            "blend": state["blend"] and vars(state["blend"]),
        }
        if "trees" in state:
            stored |= {
                "parameters": state["parameters"],
                "trees": vars(state["trees"]),
                "orderings": vars(state["orderings"]),
            }
        else:
            stored |= {"estimators": state["members"], "estimator_columns": state["columns"]}
        model = deserialize_fitted_model(stored)
        # The unpickler has already handed out this object, so it cannot be replaced by another.
        vars(self).update(vars(model))
        self.__class__ = type(model)  # type: ignore[assignment]


_LEGACY_CLASSES: dict[str, dict[str, Any]] = {
    "core.blend": {"Blend": SimpleNamespace},
    "core.errors": {
        "ForeignModelError": ExternalModelError,
        "InputError": InputError,
        "UnseenCategoryWarning": UnseenCategoryWarning,
    },
    "core.kinds": {"Kind": ColumnType},
    "core.model": {"Model": _LegacyModel, "Outcome": SimpleNamespace},
    "core.orderings": {"Orderings": SimpleNamespace},
    "core.packed": {"PackedTrees": SimpleNamespace},
    "core.table.schema": {"Column": SimpleNamespace, "Schema": SimpleNamespace},
    "estimators.foreign": {"ForeignEnsemble": _LegacyModel},
    "estimators.members": {"Members": LazyEstimators},
}


@contextmanager
def _provide_legacy_modules() -> Iterator[None]:
    """Make the removed modules importable inside the block. joblib has no public hook for resolving class names."""
    modules = {}
    for name, classes in _LEGACY_CLASSES.items():
        module = modules[f"hornbeam.{name}"] = ModuleType(name)
        vars(module).update(classes)
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            sys.modules.pop(name, None)
