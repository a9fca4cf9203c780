"""The three main model types on each dataset shape."""

from collections.abc import Callable, Iterator
from functools import cache, partial

from benchmarks.libraries import TRAINERS, Predictor, Trainer, select_trainers
from benchmarks.survey.case import BenchmarkCase, LibraryCalls
from benchmarks.survey.datasets import WORKLOAD_FACTORIES
from benchmarks.workloads import Workload

BASELINES = {"tree": ["scikit-learn", "YDF"], "forest": ["oneDAL"], "boost": ["LightGBM", "quantised", "XGBoost"]}


def iter_fit_predict_cases(
    name: str, trainers: dict[str, Trainer], make_workload: Callable[[], Workload]
) -> Iterator[BenchmarkCase]:
    """Yield a fit case, then a prediction case that reuses its models."""
    get_workload = cache(make_workload)
    predictors: dict[str, Predictor] = {}

    def fit(library: str) -> Predictor:
        predictors[library] = trainers[library](get_workload())
        return predictors[library]

    def prepare_fit_calls() -> LibraryCalls:
        get_workload()  # excludes data generation from the timings
        return {library: partial(fit, library) for library in trainers}

    def prepare_predict_calls() -> LibraryCalls:
        return {
            library: partial(predictors.get(library) or fit(library), get_workload().X_test) for library in trainers
        }

    def compute_loss(predict: Predictor) -> float:
        workload = get_workload()
        return workload.compute_loss(predict(workload.X_test))

    yield BenchmarkCase(f"{name}: fit", prepare_fit_calls, compute_loss)
    yield BenchmarkCase(f"{name}: predict", prepare_predict_calls)


def iter_cases() -> Iterator[BenchmarkCase]:
    for shape, make_workload in WORKLOAD_FACTORIES.items():
        for model_type, baselines in BASELINES.items():
            trainers = select_trainers(TRAINERS[model_type], baselines)
            yield from iter_fit_predict_cases(f"{model_type}, {shape}", trainers, make_workload)
