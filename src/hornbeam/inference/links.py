"""Link functions, which relate a model's raw scores to its predictions."""

from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

MAX_EXPONENT = 700.0  # keeps exp() finite in float64


class Link(Enum):
    IDENTITY = auto()
    LOG = auto()
    LOGIT = auto()  # one raw score: the log odds of the second class
    SOFTMAX = auto()  # one raw score per class

    def apply_inverse(self, raw_scores: NDArray[np.float64], softmax_scale: float = 1.0) -> NDArray[np.float64]:
        """Convert `raw_scores`, which may be overwritten, to probabilities or predictions.

        `softmax_scale` is the inverse temperature of the softmax.
        """
        match self:
            case Link.LOG:
                np.exp(raw_scores, out=raw_scores)
            case Link.LOGIT:
                odds = np.exp(np.minimum(raw_scores, MAX_EXPONENT, out=raw_scores), out=raw_scores)
                raw_scores = np.empty((len(odds), 2))
                np.divide(1.0, odds + 1.0, out=raw_scores[:, :1])
                np.multiply(odds, raw_scores[:, :1], out=raw_scores[:, 1:])
            case Link.SOFTMAX:
                raw_scores -= raw_scores.max(axis=1, keepdims=True)
                np.exp(raw_scores if softmax_scale == 1 else raw_scores * softmax_scale, out=raw_scores)
                raw_scores /= raw_scores.sum(axis=1, keepdims=True)
        return raw_scores
