"""The `cv` parameter and the `groups` argument of the estimators that validate during `fit`."""

import itertools
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.metadata_routing import MetadataRequest

from hornbeam.data.indexing import to_indexable
from hornbeam.estimators.base import Estimator
from hornbeam.estimators.parameters import UNSTORED_VALUE
from hornbeam.exceptions import InputError
from hornbeam.model_selection.plan import IndexPairs
from hornbeam.model_selection.units import MAX_FOLD_COUNT


class ValidatingEstimator(Estimator):
    """Base class of the estimators that hold out rows of their training set."""

    cv: Any

    def _uses_validation_folds(self) -> bool:
        """Return whether the parameters make `fit` hold out rows."""
        raise NotImplementedError

    def _get_metadata_request(self) -> MetadataRequest:
        """Request `groups` by default wherever they are used, since ignoring routed groups would leak."""
        request = super()._get_metadata_request()
        if request.fit.requests.get("groups", False) is None:
            request.fit.add_request(param="groups", alias=self._uses_validation_folds())
        return request

    def _serialize_parameters(self) -> dict[str, Any]:
        is_storable = self.cv is None or isinstance(self.cv, numbers.Integral)
        return super()._serialize_parameters() | ({} if is_storable else {"cv": UNSTORED_VALUE})

    def _resolve_cv(self, X: Any, y: Any, groups: Any) -> int | IndexPairs | None:
        """Return `cv` as None, a fold count, or a list of index pairs. A splitter receives the arguments of `fit`."""
        if self.cv is None or isinstance(self.cv, numbers.Integral):
            return None if self.cv is None else int(self.cv)
        if isinstance(self.cv, str):
            raise InputError("This model was trained with splits that a model file cannot store. Set cv again.")
        try:
            splits = self.cv
            if hasattr(splits, "split"):
                splits = splits.split(to_indexable(X), y, *([] if groups is None else [groups]))
            pairs = [
                (_to_indices(training), _to_indices(validation))
                for training, validation in itertools.islice(splits, MAX_FOLD_COUNT + 1)
            ]
        except (ValueError, TypeError) as error:
            raise InputError(f"cv does not give (train, validation) index pairs for this data: {error}") from error
        if not 0 < len(pairs) <= MAX_FOLD_COUNT:
            raise InputError(f"cv gives {'too many' if pairs else 'no'} splits; expected 1 to {MAX_FOLD_COUNT}.")
        return pairs


def _to_indices(rows: Any) -> NDArray[np.intp]:
    """Return `rows`, which are indices or a boolean mask, as indices."""
    indices = np.asarray(rows)
    if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iub"):
        raise TypeError(f"found {indices.dtype} values of shape {indices.shape}; expected a 1-D array of integers.")
    return np.flatnonzero(indices) if indices.dtype == bool else indices.astype(np.intp)
