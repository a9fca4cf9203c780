"""Impurity measures of a vector of class weights."""

import math

from hornbeam.growers.multiway.state import MultiwayGrower
from hornbeam.runtime.jit import Floats, inline


@inline
def xlogx(grower: MultiwayGrower, weight: float) -> float:
    """Return `weight * log2(weight)`. Weighted entropy is `xlogx` of the total minus the sum over the classes."""
    if weight < len(grower.xlogx_table) and int(weight) == weight:
        return grower.xlogx_table[int(weight)]
    return weight * math.log2(weight) if weight >= grower.config.tolerance else 0.0


@inline
def compute_weighted_impurity(grower: MultiwayGrower, class_weights: Floats) -> float:
    """Return the Gini impurity or the entropy in bits of `class_weights`, times their sum."""
    uses_gini = grower.config.uses_gini
    weight = term_sum = 0.0
    for label in range(grower.data.class_count):
        class_weight = class_weights[label]
        weight += class_weight
        term_sum += class_weight * class_weight if uses_gini else xlogx(grower, class_weight)
    return weight - term_sum / max(weight, 1e-300) if uses_gini else xlogx(grower, weight) - term_sum


@inline
def compute_weight_and_errors(class_weights: Floats, class_count: int) -> tuple[float, float]:
    """Return the total weight and the weight outside the majority class."""
    weight = majority_weight = 0.0
    for label in range(class_count):
        weight += class_weights[label]
        majority_weight = max(majority_weight, class_weights[label])
    return weight, weight - majority_weight
