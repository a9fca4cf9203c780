"""Operations on fitted models. Each library uses a model that it trained, of comparable size."""

import io
import pickle
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from sklearn import ensemble, inspection, tree

import hornbeam
from benchmarks.libraries import BOOSTING_PARAMETERS, FOREST_PARAMETERS, THREAD_COUNT
from benchmarks.survey.case import BenchmarkCase, LibraryCalls
from benchmarks.survey.datasets import make_numeric_workload

ROW_COUNT = 10_000
SAMPLE_ROW_COUNT = 2_000

type Operation = Callable[[Any], Any]


@cache
def _fit_models(model_type: str) -> list[Any]:
    """Return Hornbeam's and scikit-learn's fitted models of `model_type`."""
    workload = make_numeric_workload(ROW_COUNT)
    models = {
        "tree": [hornbeam.DecisionTreeClassifier(random_state=0), tree.DecisionTreeClassifier(random_state=0)],
        "forest": [module.RandomForestClassifier(**FOREST_PARAMETERS) for module in (hornbeam, ensemble)],
        "boost": [
            hornbeam.GradientBoostingClassifier(early_stopping=False, **BOOSTING_PARAMETERS),
            ensemble.HistGradientBoostingClassifier(early_stopping=False),
        ],
    }
    return [model.fit(workload.X, workload.y) for model in models[model_type]]


def _make_case(
    model_type: str, name: str, operation: Operation, baseline_operation: Operation | None = None
) -> BenchmarkCase:
    def prepare_calls() -> LibraryCalls:
        model, baseline = _fit_models(model_type)
        return {
            "Hornbeam": partial(operation, model),
            "scikit-learn": partial(baseline_operation or operation, baseline),
        }

    return BenchmarkCase(f"{model_type}: {name}", prepare_calls)


def _make_plot_operation(plot: Callable[..., Any], *arguments: Any, **options: Any) -> Operation:
    def render_png(model: Any) -> None:
        figure = FigureCanvasAgg(Figure(figsize=(12, 6))).figure
        plot(model, *arguments, ax=figure.subplots(), **options)
        figure.savefig(io.BytesIO(), format="png")

    return render_png


def _prepare_quantile_calls() -> LibraryCalls:
    from quantile_forest import RandomForestQuantileRegressor

    workload = make_numeric_workload(ROW_COUNT, class_count=0)
    quantiles = [0.05, 0.5, 0.95]
    model = hornbeam.RandomForestRegressor(**FOREST_PARAMETERS).fit(workload.X, workload.y)
    baseline = RandomForestQuantileRegressor(**FOREST_PARAMETERS).fit(workload.X, workload.y)
    return {
        "Hornbeam": partial(model.predict_quantiles, workload.X_test, quantiles),
        "quantile-forest": partial(baseline.predict, workload.X_test, quantiles),
    }


def _prepare_permutation_calls(model_type: str) -> LibraryCalls:
    model, baseline = _fit_models(model_type)
    workload = make_numeric_workload(ROW_COUNT)
    arguments = {"X": workload.X_test[:SAMPLE_ROW_COUNT], "y": workload.y_test[:SAMPLE_ROW_COUNT], "n_repeats": 3}
    return {
        "Hornbeam": partial(hornbeam.permutation_importance, model, **arguments),
        "scikit-learn": partial(inspection.permutation_importance, baseline, **arguments),
        "scikit-learn, two jobs": partial(
            inspection.permutation_importance, baseline, **arguments, n_jobs=THREAD_COUNT
        ),
    }


def _prepare_save_calls(model_type: str, model_path: Path, pickle_path: Path) -> LibraryCalls:
    model, baseline = _fit_models(model_type)
    return {
        "Hornbeam": partial(hornbeam.save, model, model_path),
        "pickle": lambda: pickle_path.write_bytes(pickle.dumps(baseline, 5)),
    }


def _prepare_load_calls(model_type: str, model_path: Path, pickle_path: Path) -> LibraryCalls:
    for save in _prepare_save_calls(model_type, model_path, pickle_path).values():
        save()
    return {"Hornbeam": partial(hornbeam.load, model_path), "pickle": lambda: pickle.loads(pickle_path.read_bytes())}


def _prepare_onnx_calls(path: Path) -> LibraryCalls:
    import lightgbm
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    workload = make_numeric_workload(ROW_COUNT)
    baseline = lightgbm.LGBMClassifier(verbose=-1).fit(workload.X, workload.y)
    inputs = [("X", FloatTensorType([None, 20]))]
    return {
        "Hornbeam": partial(hornbeam.export_onnx, _fit_models("boost")[0], path),
        "onnxmltools": lambda: path.write_bytes(convert_lightgbm(baseline, initial_types=inputs).SerializeToString()),
    }


def iter_cases() -> Iterator[BenchmarkCase]:
    X = make_numeric_workload(ROW_COUNT).X_test
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model")
        pickle_path = Path(directory, "pickle")
        for model_type in ("tree", "forest", "boost"):
            yield BenchmarkCase(
                f"{model_type}: permutation importance", partial(_prepare_permutation_calls, model_type)
            )
            yield _make_case(model_type, "one row", lambda model: model.predict(X[:1]))
            yield _make_case(
                model_type,
                "partial dependence plot",
                _make_plot_operation(hornbeam.plot_partial_dependence, X[:SAMPLE_ROW_COUNT], 2),
                _make_plot_operation(inspection.PartialDependenceDisplay.from_estimator, X[:SAMPLE_ROW_COUNT], [2]),
            )
            yield BenchmarkCase(
                f"{model_type}: save", partial(_prepare_save_calls, model_type, model_path, pickle_path)
            )
            yield BenchmarkCase(
                f"{model_type}: load", partial(_prepare_load_calls, model_type, model_path, pickle_path)
            )
        for model_type in ("tree", "forest"):
            yield _make_case(model_type, "importances", lambda model: model.feature_importances_)
            yield _make_case(model_type, "leaf indices", lambda model: model.apply(X))
            yield _make_case(model_type, "decision paths", lambda model: model.decision_path(X[:SAMPLE_ROW_COUNT]))
        yield BenchmarkCase("boost: ONNX", partial(_prepare_onnx_calls, model_path))
    modules = hornbeam, tree
    yield _make_case("boost", "staged predictions", lambda model: list(model.staged_predict_proba(X)))
    yield _make_case("tree", "text", *(partial(module.export_text, max_depth=100) for module in modules))
    yield _make_case("tree", "DOT", *(partial(module.export_graphviz, max_depth=100) for module in modules))
    yield _make_case("tree", "plot", *(_make_plot_operation(module.plot_tree, max_depth=4) for module in modules))
    yield BenchmarkCase("forest: quantiles", _prepare_quantile_calls)
