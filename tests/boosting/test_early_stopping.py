"""The early stopping rule, on a stub booster with predefined validation losses."""

import pytest

from hornbeam.boosting.config import BoosterConfig
from hornbeam.boosting.early_stopping import EarlyStopping


class StubBooster:
    is_cancelled = has_skewed_loss = False
    previous_improvement = 0.0
    score_curve = ()

    def __init__(self, validation_losses, iterations_per_call, first_iteration, has_validation):
        self._losses = [(0.0, loss) for loss in validation_losses]
        self.iterations_per_call = iterations_per_call
        self.first_iteration = first_iteration
        self.has_validation = has_validation
        self.loss_curve = self._losses[:1]
        self.stopping_curve = validation_losses
        self.iteration_count = 0

    def update(self, iteration_count):
        self.iteration_count += iteration_count
        self.loss_curve[:] = self._losses[: self.iteration_count + 1]


@pytest.mark.parametrize("iterations_per_call", [1, 2, 100])
@pytest.mark.parametrize(
    ("losses", "first_iteration", "has_validation", "expected_kept", "expected_run"),
    [
        pytest.param([9, 8, 7, 8, 8, 1, 1], 0, True, 2, 4, id="stops-after-n_iter_no_change"),
        pytest.param([9, 8, 9, 7, 8, 6, 5], 0, True, 6, 6, id="improvement-resets-count"),
        pytest.param([9, 8, 8 - 1e-9, 8 - 2e-9, 1], 0, True, 1, 3, id="improvement-below-tolerance"),
        pytest.param([1, 2, 3, 4, 5], 0, True, 1, 3, id="keeps-one-iteration"),
        pytest.param([1, 2, 3, 4, 5], 1, True, 0, 2, id="warm-start-keeps-none"),
        pytest.param([9, 8, 7, 6, 5], 4, True, 2, 2, id="warm-start-counts-previous-iterations"),
        pytest.param([9], 8, True, 0, 0, id="warm-start-above-n_estimators"),
        pytest.param([float("nan")] * 7, 0, False, 6, 6, id="no-validation"),
    ],
)
def test_early_stopping_keeps_best_iteration(
    losses, first_iteration, has_validation, expected_kept, expected_run, iterations_per_call
):
    booster = StubBooster(losses, iterations_per_call, first_iteration, has_validation)
    config = BoosterConfig(n_estimators=6, n_iter_no_change=2)
    fractions = []
    stopping = EarlyStopping(booster, config)
    while stopping.remaining_count:
        stopping.advance()
        fractions.append(stopping.progress)
    assert stopping.kept_count == expected_kept
    assert booster.iteration_count == expected_run
    assert all(0 < fraction <= 1 for fraction in fractions)
