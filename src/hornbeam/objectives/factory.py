"""Select the objective for the `loss` parameter of an estimator."""

from hornbeam.objectives.base import Objective, TrainingTarget
from hornbeam.objectives.classification import build_classification_objective
from hornbeam.objectives.custom import CustomLoss, CustomObjective
from hornbeam.objectives.losses import EXTERNAL
from hornbeam.objectives.regression import build_regression_objective


def build_objective(loss: str | CustomLoss, quantile: float, target: TrainingTarget) -> Objective:
    """Validate `target` for `loss`, and return the objective. On a cluster, all machines must call this together.

    A custom loss has the link and the base score of the task's default loss.
    """
    if callable(loss):
        default = build_objective("log_loss" if target.class_count else "squared_error", quantile, target)
        return CustomObjective(loss_type=EXTERNAL, link=default.link, base_score=default.base_score, function=loss)
    if target.class_count:
        return build_classification_objective(target)
    return build_regression_objective(loss, quantile, target)
