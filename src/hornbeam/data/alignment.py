"""The check that pandas arguments, which are paired with the rows of `X` by position, are in the order of `X`."""

from typing import Any

from hornbeam.data.adapters import is_instance_of
from hornbeam.exceptions import InputError


def require_aligned_indexes(X: Any, suffix: str = "", **arguments: Any) -> None:
    """Raise `InputError` if the pandas index of one of `arguments` has the labels of the index of `X` in another order.

    `suffix` is appended to the argument names in messages, as in "X_val".
    """
    if not is_instance_of("pandas", "DataFrame", X):
        return
    for name, argument in arguments.items():
        is_pandas = is_instance_of("pandas", "Series", argument) or is_instance_of("pandas", "DataFrame", argument)
        if is_pandas and _is_permutation(argument.index, X.index):
            raise InputError(
                f"The index of {name}{suffix} has the labels of the index of X{suffix} in another order. Pass "
                f"{name}{suffix}.loc[X{suffix}.index] to pair the rows by label, or {name}{suffix}.to_numpy() to pair "
                "them by position."
            )


def _is_permutation(index: Any, reference: Any) -> bool:
    if len(index) != len(reference) or index.nlevels != reference.nlevels or index.equals(reference):
        return False
    # `equals` is also false for the same labels in another dtype.
    return bool(index.is_unique and index.isin(reference).all() and index.tolist() != reference.tolist())
