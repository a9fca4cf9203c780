"""The description of a model's target."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.task import Task


@dataclass(frozen=True, eq=False)
class TargetSchema:
    """The task and target column names of a model and, in classification, its classes and misclassification costs."""

    task: Task
    names: tuple[str, ...] = ()  # of the target columns; empty if they were unnamed
    classes: NDArray = field(default_factory=lambda: np.empty(0))  # empty unless the task is classification
    costs: NDArray[np.float64] | None = None  # indexed by [true class, predicted class]

    @classmethod
    def from_classes(
        cls, names: tuple[str, ...], classes: NDArray | None, costs: NDArray[np.float64] | None = None
    ) -> TargetSchema:
        """Convert from the convention of scikit-learn and of format 1, in which a regressor has no `classes`."""
        if classes is None:
            return cls(Task.REGRESSION, names, costs=costs)
        return cls(Task.CLASSIFICATION, names, classes, costs)

    @property
    def is_classification(self) -> bool:
        return self.task is Task.CLASSIFICATION

    @property
    def is_regression(self) -> bool:
        return self.task is Task.REGRESSION

    def decode_predictions(self, values: NDArray[np.float64]) -> NDArray:
        """Convert `values`, of shape (row_count, output_count), to class labels or regression predictions."""
        if self.is_classification:
            return self.classes.take(self.select_class_indices(values))
        return values[:, 0] if values.shape[1] == 1 else values

    def select_class_indices(self, probabilities: NDArray[np.float64]) -> NDArray[np.intp]:
        """Return the index of the most probable class or, if `costs` is set, of the one with minimum expected cost."""
        return probabilities.argmax(axis=-1) if self.costs is None else (probabilities @ self.costs).argmin(axis=-1)
