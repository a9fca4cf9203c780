"""Seeded problems whose true function is known, so that the error is measured against the truth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

NOISE_COLUMN_COUNT = 3


@dataclass(frozen=True)
class Problem:
    X: pd.DataFrame
    y: np.ndarray
    truth: np.ndarray  # the optimal prediction under `loss`: a number, or a row of class probabilities
    loss: str = "squared_error"
    quantile: float | None = None

    def split_in_half(self) -> tuple[Problem, Problem]:
        """Return the training and the test half."""
        middle = len(self.y) // 2
        training, test = (
            replace(self, X=self.X.iloc[rows], y=self.y[rows], truth=self.truth[rows])
            for rows in (slice(middle), slice(middle, None))
        )
        return training, test

    def compute_error(self, predictions: np.ndarray) -> float:
        """Return the root mean squared distance from the truth, relative to that of the best constant."""
        return float(np.sqrt(np.square(predictions - self.truth).mean() / self.truth.var(axis=0).mean()))


type Generator = Callable[[np.random.Generator, pd.DataFrame, np.ndarray], Problem]


def _make_main_effect(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    truth = rng.standard_normal(codes.max() + 1)[codes] + 2 * X["x"].to_numpy()
    return Problem(X, truth + rng.standard_normal(len(X)), truth)


def _make_small_effect(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    truth = rng.standard_normal(codes.max() + 1)[codes] + 30 * X["x"].to_numpy()
    return Problem(X, truth + rng.normal(0, 0.2, len(X)), truth)


def _make_interaction(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    promotion = rng.integers(2, size=len(X))
    truth = np.where(codes % 2 == promotion, 1.0, -1.0)
    return Problem(X.assign(promotion=promotion), truth + rng.normal(0, 0.3, len(X)), truth)


def _make_many_classes(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    class_count = min(codes.max() + 1, 12)
    labels = np.where(rng.random(len(X)) < 0.1, rng.integers(class_count, size=len(X)), codes % class_count)
    return Problem(X, labels, 0.9 * np.eye(class_count)[codes % class_count] + 0.1 / class_count, "log_loss")


def _make_rare_class(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    probability = 1 / (1 + np.exp(3.5 - rng.standard_normal(codes.max() + 1)[codes] - X["x"].to_numpy()))
    labels = (rng.random(len(X)) < probability).astype(int)
    return Problem(X, labels, np.column_stack([1 - probability, probability]), "log_loss")


def _make_spread(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    spread = np.where(codes % 2, 20.0, 1.0)
    return Problem(X, 100 + spread * rng.standard_normal(len(X)), 100 + 1.2816 * spread, "quantile", 0.9)


def _make_outlier(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    truth = 10.0 * (codes % 7)
    y = truth + rng.standard_normal(len(X))
    y[0] = 99_999
    return Problem(X, y, truth, "absolute_error")


def _make_counts(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    truth = np.exp(rng.normal(0, 0.7, codes.max() + 1)[codes] + X["x"].to_numpy())
    return Problem(X, rng.poisson(truth).astype(float), truth, "poisson")


def _make_no_effect(rng: np.random.Generator, X: pd.DataFrame, codes: np.ndarray) -> Problem:
    truth = np.sin(3 * X["x"].to_numpy()) + X["noise0"].to_numpy() / 2
    return Problem(X, truth + rng.standard_normal(len(X)), truth)


CATEGORY_EFFECTS: dict[str, Generator] = {
    "main effect": _make_main_effect,
    "small effect": _make_small_effect,
    "interaction": _make_interaction,
    "many classes": _make_many_classes,
    "rare class": _make_rare_class,
    "spread": _make_spread,
    "outlier": _make_outlier,
    "counts": _make_counts,
    "no effect": _make_no_effect,
}


def _make_numeric_columns(rng: np.random.Generator, row_count: int) -> pd.DataFrame:
    names = ["x", *(f"noise{index}" for index in range(NOISE_COLUMN_COUNT))]
    return pd.DataFrame(rng.uniform(-1, 1, (row_count, len(names))), columns=names)


def make_problem(
    effect: str, category_count: int, row_count: int, *, has_long_tail: bool = False, seed: int = 0
) -> tuple[Problem, Problem]:
    """Return training and test sets of `row_count` rows each, in which the column `k` has the given `effect`.

    With `has_long_tail`, the categories' frequencies follow Zipf's law. Otherwise they are equal.
    """
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, category_count + 1) if has_long_tail else np.ones(category_count)
    codes = rng.choice(category_count, 2 * row_count, p=frequencies / frequencies.sum())
    X = _make_numeric_columns(rng, len(codes))
    X["k"] = pd.Categorical.from_codes(codes, [f"매장{number}" for number in rng.permutation(category_count)])
    return CATEGORY_EFFECTS[effect](rng, X, codes).split_in_half()


@dataclass(frozen=True)
class ZeroInflated:
    """A mixture of zero and a positive distribution, with the methods of a SciPy distribution."""

    zero_probability: np.ndarray
    positive: Any

    def ppf(self, level: np.ndarray | float) -> np.ndarray:
        positive_level = (level - self.zero_probability) / (1 - self.zero_probability)
        return np.where(positive_level > 0, self.positive.ppf(positive_level), 0.0)

    def mean(self) -> np.ndarray:
        return (1 - self.zero_probability) * self.positive.mean()


@dataclass(frozen=True)
class TargetShape:
    # Maps the columns `x`, in [-1, 1), and `group`, from 0 to 19, to the distribution of each row's target.
    create_distribution: Callable[[np.ndarray, np.ndarray], Any]
    losses: tuple[str, ...]  # keys of TARGET_LOSSES; "huber" only if the distribution is symmetric


# Each value is a loss and its quantile level.
TARGET_LOSSES: dict[str, tuple[str, float | None]] = {
    "absolute": ("absolute_error", None),
    "quantile 0.1": ("quantile", 0.1),
    "quantile 0.9": ("quantile", 0.9),
    "huber": ("huber", None),
    "poisson": ("poisson", None),
    "gamma": ("gamma", None),
}
_QUANTILE_LOSSES = ("absolute", "quantile 0.1", "quantile 0.9")


def _compute_signal(x: np.ndarray, group: np.ndarray) -> np.ndarray:
    return np.sin(3 * x) + group / 10


TARGET_SHAPES = {
    "zero-inflated": TargetShape(
        lambda x, group: ZeroInflated(np.where(group < 15, 0.95, 0.03), stats.gamma(25, scale=2 + x)),
        (*_QUANTILE_LOSSES, "poisson"),
    ),
    "multimodal": TargetShape(
        lambda x, group: stats.norm(mode := np.select([group == 7, group > 14], [5000, 100], 1) * (2 + x), mode / 10),
        tuple(TARGET_LOSSES),
    ),
    "heavy-tailed": TargetShape(lambda x, group: stats.t(1.5, _compute_signal(x, group)), (*_QUANTILE_LOSSES, "huber")),
    "log-normal": TargetShape(
        lambda x, group: stats.lognorm(1.0, scale=np.exp(_compute_signal(x, group))),
        (*_QUANTILE_LOSSES, "poisson", "gamma"),
    ),
    "large origin": TargetShape(
        lambda x, group: stats.norm(1e6 + _compute_signal(x, group), 0.5), ("absolute", "quantile 0.9", "huber")
    ),
    "tiny scale": TargetShape(
        lambda x, group: stats.norm(1e-9 * (5 + _compute_signal(x, group)), 5e-10), tuple(TARGET_LOSSES)
    ),
    "rare tail": TargetShape(lambda x, group: stats.norm(10 + group / 10 + 20 * (x > 0.98)), tuple(TARGET_LOSSES)),
    "skewed counts": TargetShape(
        lambda x, group: stats.nbinom(5, 5 / (5 + np.exp(3 * _compute_signal(x, group) - 2))),
        (*_QUANTILE_LOSSES, "poisson"),
    ),
}


def make_target_problem(shape: str, loss_name: str, row_count: int, *, seed: int = 0) -> tuple[Problem, Problem]:
    """Return numeric training and test sets of `row_count` rows each, whose target has the given `shape`."""
    rng = np.random.default_rng(seed)
    X = _make_numeric_columns(rng, 2 * row_count).assign(group=rng.integers(20, size=2 * row_count))
    distribution = TARGET_SHAPES[shape].create_distribution(X["x"].to_numpy(), X["group"].to_numpy())
    loss, quantile = TARGET_LOSSES[loss_name]
    truth = distribution.mean() if loss in ("poisson", "gamma") else distribution.ppf(quantile or 0.5)
    return Problem(X, distribution.ppf(rng.random(len(X))), truth, loss, quantile).split_in_half()
