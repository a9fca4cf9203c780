"""The log loss objective: logistic for two classes, and softmax for more."""

import numpy as np

from hornbeam.inference.links import Link
from hornbeam.objectives.base import Objective, TrainingTarget
from hornbeam.objectives.losses import LOGISTIC, SOFTMAX, SQUARED

MIN_CLASS_PRIOR = 1e-15


def build_classification_objective(target: TrainingTarget) -> Objective:
    """Return the objective for `target`, whose base score predicts the weighted class priors."""
    communicator, row_count = target.communicator, target.training_row_count
    weights = None if target.weights is None else communicator.quantize_for_sum(target.weights[:row_count])
    class_weights = communicator.allreduce_sum(np.bincount(target.values[:row_count], weights, target.class_count))
    log_priors = np.log(np.maximum(class_weights / class_weights.sum(), MIN_CLASS_PRIOR))
    if target.class_count == 2:
        return Objective(loss_type=LOGISTIC, link=Link.LOGIT, base_score=log_priors[1:] - log_priors[0])
    # With one class, the softmax Hessian is undefined, and the squared error has the same gradient of 0.
    return Objective(loss_type=SOFTMAX if len(log_priors) > 1 else SQUARED, link=Link.SOFTMAX, base_score=log_priors)
