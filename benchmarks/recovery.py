"""Measure the default booster's distance from known true functions: python -m benchmarks.recovery"""

import argparse
import statistics
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from benchmarks.libraries import THREAD_COUNT
from benchmarks.speed import format_values
from benchmarks.true_functions import CATEGORY_EFFECTS, TARGET_SHAPES, Problem, make_problem, make_target_problem

# (category_count, row_count, has_long_tail)
SHAPES = (
    (5, 2_000, False),
    (30, 4_000, False),
    (60, 4_000, False),
    (70, 4_000, False),
    (300, 8_000, False),
    (3_000, 10_000, True),
    (3_000, 40_000, False),
)
TARGET_ROW_COUNTS = (2_000, 20_000)
MAX_ERROR_RATIO = 1.1

type Case = tuple[tuple[str, str], Problem, Problem]  # two labels, the training set and the test set


def create_hornbeam(problem: Problem) -> Any:
    import hornbeam

    if problem.loss == "log_loss":
        return hornbeam.GradientBoostingClassifier(random_state=0, n_jobs=THREAD_COUNT)
    parameters = {} if problem.quantile is None else {"quantile": problem.quantile}
    return hornbeam.GradientBoostingRegressor(loss=problem.loss, random_state=0, n_jobs=THREAD_COUNT, **parameters)


def create_lightgbm(problem: Problem) -> Any:
    import lightgbm

    if problem.loss == "log_loss":
        return lightgbm.LGBMClassifier(n_jobs=THREAD_COUNT, verbose=-1)
    objective = {"squared_error": "l2", "absolute_error": "l1"}.get(problem.loss, problem.loss)
    parameters = {} if problem.quantile is None else {"alpha": problem.quantile}
    return lightgbm.LGBMRegressor(objective=objective, n_jobs=THREAD_COUNT, verbose=-1, **parameters)


def create_catboost(problem: Problem) -> Any:
    """Return None for the gamma loss, which CatBoost lacks."""
    import catboost

    if problem.loss == "gamma":
        return None
    parameters = {"thread_count": THREAD_COUNT, "verbose": 0, "allow_writing_files": False}
    parameters["cat_features"] = list(problem.X.select_dtypes("category"))
    if problem.loss == "log_loss":
        return catboost.CatBoostClassifier(**parameters)
    losses = {"squared_error": "RMSE", "absolute_error": "MAE", "poisson": "Poisson", "huber": "Huber:delta=1"}
    loss = losses.get(problem.loss, f"Quantile:alpha={problem.quantile}")
    return catboost.CatBoostRegressor(loss_function=loss, **parameters)


MODEL_FACTORIES = {"Hornbeam": create_hornbeam, "LightGBM": create_lightgbm, "CatBoost": create_catboost}


def measure_error(model: Any, training: Problem, test: Problem) -> float:
    """Return the test error of `model`. It is NaN if there is no model, or if CatBoost's fit diverges."""
    from catboost import CatBoostError

    if model is None:
        return np.nan
    try:
        model.fit(training.X, training.y)
    except CatBoostError as error:
        print(error, file=sys.stderr)
        return np.nan
    return test.compute_error((model.predict_proba if test.loss == "log_loss" else model.predict)(test.X))


def iter_category_cases(options: argparse.Namespace) -> Iterator[Case]:
    for effect in options.only or CATEGORY_EFFECTS:
        for category_count, row_count, has_long_tail in SHAPES:
            if row_count <= options.max_rows and (not options.categories or category_count in options.categories):
                labels = effect, f"{category_count:,}" + (", long tail" if has_long_tail else "")
                yield (
                    labels,
                    *make_problem(effect, category_count, row_count, has_long_tail=has_long_tail, seed=options.seed),
                )


def iter_target_cases(options: argparse.Namespace) -> Iterator[Case]:
    for shape in options.targets or TARGET_SHAPES:
        for loss_name in TARGET_SHAPES[shape].losses:
            for row_count in TARGET_ROW_COUNTS:
                if row_count <= options.max_rows:
                    yield (shape, loss_name), *make_target_problem(shape, loss_name, row_count, seed=options.seed)


def print_error_table(label_headings: str, cases: Iterable[Case]) -> None:
    print(f"Each cell: {' / '.join(MODEL_FACTORIES)}. Ratios compare Hornbeam with the better baseline.\n")
    print(f"| {label_headings} | Rows | Error | Error ratio |\n|---|--:|--:|--:|--:|")
    ratios = []
    for labels, training, test in cases:
        errors = np.array([measure_error(create(training), training, test) for create in MODEL_FACTORIES.values()])
        ratios.append(errors[0] / np.nanmin(errors[1:]))
        cells = *labels, f"{len(training.y):,}", format_values(errors, 3), f"{ratios[-1]:.2f}"
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"| **Geometric mean** | | | | **{statistics.geometric_mean(ratios):.2f}** |")
    print(f"\n{sum(ratio > MAX_ERROR_RATIO for ratio in ratios)} of {len(ratios)} ratios exceed {MAX_ERROR_RATIO}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CATEGORY_EFFECTS, metavar="EFFECT")
    parser.add_argument("--categories", nargs="+", type=int, help="run only the shapes with these category counts")
    parser.add_argument(
        "--targets",
        nargs="*",
        choices=TARGET_SHAPES,
        metavar="SHAPE",
        help="sweep these target shapes, or all, by loss",
    )
    parser.add_argument("--most-rows", dest="max_rows", type=int, default=100_000, help="skip larger shapes")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.targets is None:
        print_error_table("Effect | Categories", iter_category_cases(options))
    elif options.only or options.categories:
        parser.error("--targets cannot be combined with --only or --categories")
    else:
        print_error_table("Target | Loss", iter_target_cases(options))


if __name__ == "__main__":
    main()
