"""Row and column sampling for the base estimators of an ensemble.

A sample depends only on the sampler and the estimator's index, so it can be replayed instead of stored. A row and
its copies are drawn as one (a cluster bootstrap), so that an out-of-bag row has no copy in the sample.
"""

from collections.abc import Iterator
from dataclasses import astuple

import numpy as np
from numpy.typing import NDArray

from hornbeam.model.metadata import ColumnSampling, RowSampling, SamplingHistory, SamplingStage
from hornbeam.runtime.jit import Floats, Int32s, Struct, helper, inline, kernel
from hornbeam.runtime.jit.intrinsics import fill_with_zeros
from hornbeam.runtime.random import derive_seed, mix_bits, sample_integer, sample_uniform
from hornbeam.training.copies import CopyPairs, count_copies, merge_weights


class Sample(Struct):
    """Buffers for the row sample of one base estimator. Each draw overwrites them."""

    eligible_rows: Int32s  # the rows that a sample can contain
    candidate_indices: Int32s  # per eligible row, the candidate that it is drawn as; empty if each is its own
    draw_count: int
    sample_count: int  # the expected number of rows, which exceeds `draw_count` if there are copies
    with_replacement: bool
    probabilities: Floats  # per candidate; cumulative when sampling with replacement; empty if uniform
    guide_table: Int32s  # per equal slice of [0, 1): the candidate at which the inverse CDF search starts
    candidate_counts: Int32s  # the number of times that each candidate was drawn
    row_indices: Int32s  # the distinct rows drawn, ascending
    counts: Floats  # draw counts by row index; valid only for the rows drawn


class Sampler:
    """Draws the row samples that a `RowSampling` describes."""

    def __init__(self, sampling: RowSampling) -> None:
        self.sampling = sampling
        self._template = Sample(
            draw_count=sampling.sample_count,
            sample_count=sampling.sample_count,
            with_replacement=sampling.with_replacement,
        )
        probabilities = sampling.probabilities
        rows = np.arange(sampling.row_count) if probabilities is None else np.flatnonzero(probabilities)
        self._template.eligible_rows = rows.astype(np.int32)
        self._candidate_count = len(rows)
        self.max_row_count = min(len(rows), sampling.sample_count)  # of one sample, counting each row once
        if sampling.copies is not None:
            self._set_probabilities(self._merge_candidates(sampling.copies, rows))
        elif probabilities is not None:
            self._set_probabilities(probabilities[rows])

    def _merge_candidates(self, copies: CopyPairs, rows: NDArray[np.intp]) -> NDArray[np.float64]:
        """Make each of `rows` one candidate with its copies, and return the candidates' mean probabilities."""
        sampling = self.sampling
        originals = np.arange(sampling.row_count)
        originals[copies[0]] = copies[1]
        candidates = rows[originals[rows] == rows]
        sizes = count_copies(copies, sampling.row_count)[candidates]
        probabilities = merge_weights(copies, sampling.probabilities, sampling.row_count)[candidates] / sizes
        if sampling.with_replacement:
            draw_count = round(sampling.sample_count / np.average(sizes, weights=probabilities))
        else:
            draw_count = sampling.sample_count * len(candidates) // len(rows)
        self._template.draw_count = draw_count = max(draw_count, 1)
        self._template.candidate_indices = np.searchsorted(candidates, originals[rows]).astype(np.int32)
        self._candidate_count = len(candidates)
        self.max_row_count = min(len(rows), draw_count * int(sizes.max()))
        return probabilities

    def _set_probabilities(self, probabilities: NDArray[np.float64]) -> None:
        if probabilities.min() == probabilities.max():
            return
        if self.sampling.with_replacement:
            probabilities = np.cumsum(probabilities / probabilities.max())
            probabilities /= probabilities[-1]
            slice_indices = (probabilities * len(probabilities)).astype(np.intp)
            self._template.guide_table = np.cumsum(np.bincount(slice_indices + 1), dtype=np.int32)
        self._template.probabilities = probabilities

    def adjust_weights(self, weights: NDArray[np.float64] | None) -> NDArray[np.float64] | None:
        """Return the row weights that a base estimator must apply to its sample, given the user's `weights`.

        With replacement they are already the sampling probabilities. Without, dividing them by the keep probabilities
        removes the bias of the sampling.
        """
        probabilities = self.sampling.probabilities
        if weights is None or self.sampling.with_replacement:
            return None
        return weights if probabilities is None else weights / np.where(probabilities, probabilities, 1.0)

    def allocate_sample(self) -> Sample:
        """Allocate the buffers that one thread needs to draw samples."""
        sample = self._template.copy()
        sample.counts = np.empty(self.sampling.row_count)
        sample.candidate_counts = np.empty(self._candidate_count, np.int32)
        sample.row_indices = np.empty(len(sample.eligible_rows), np.int32)
        return sample

    def draw_rows(self, sample: Sample, estimator_index: int) -> NDArray[np.int32]:
        """Draw one estimator's rows into `sample`, and return a view of the distinct row indices, ascending."""
        return sample.row_indices[: _draw_sample_kernel(sample, derive_seed(self.sampling.seed), estimator_index)]

    def draw_repeated_rows(self, estimator_index: int) -> NDArray[np.intp]:
        """Return one estimator's row indices, each repeated as often as it was drawn."""
        sample = self.allocate_sample()
        rows = self.draw_rows(sample, estimator_index)
        return np.repeat(rows, sample.counts[rows].astype(np.intp)).astype(np.intp)


def iterate_in_bag_masks(sampling: SamplingHistory) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """Yield the index and the mask of the in-bag rows of each base estimator that was fitted on the latest dataset."""
    copies = sampling.stages[-1].rows.copies
    for stage in sampling.current_stages:
        sampler = Sampler(stage.rows)
        sample = sampler.allocate_sample()
        for estimator_index in stage.estimator_indices:
            is_in_bag = np.zeros(stage.rows.row_count, bool)
            is_in_bag[sampler.draw_rows(sample, estimator_index)] = True
            if copies is not None and stage.rows.copies is None:  # a warm start from a model that drew copies singly
                is_in_bag[copies[1, is_in_bag[copies[0]]]] = True
                is_in_bag[copies[0]] = is_in_bag[copies[1]]
            yield estimator_index, is_in_bag


def append_stage(
    previous: SamplingHistory | None, rows: RowSampling, checksum: int, end: int
) -> tuple[SamplingStage, ...]:
    """Extend the stages of `previous` to `end` base estimators, which sample `rows` of the dataset `checksum`."""
    if previous is None:
        return (SamplingStage(range(end), rows, checksum),)
    last = previous.stages[-1]
    has_same_sampling = all(map(np.array_equal, astuple(last.rows), astuple(rows), strict=True))
    if has_same_sampling and last.dataset_checksum == checksum:
        return *previous.stages[:-1], SamplingStage(range(last.estimator_indices.start, end), rows, checksum)
    return *previous.stages, SamplingStage(range(last.estimator_indices.stop, end), rows, checksum)


def draw_columns(sampling: SamplingHistory, estimator_index: int, column_count: int) -> NDArray[np.intp]:
    """Draw one estimator's columns, and return the distinct column indices, ascending."""
    columns = sampling.columns
    if columns is None or columns == ColumnSampling(column_count):
        return np.arange(column_count)
    # A loaded model replays this draw, and NumPy guarantees a stable stream across versions only for RandomState.
    generator = np.random.RandomState(np.random.PCG64([sampling.seed, estimator_index]))
    return np.unique(generator.choice(column_count, columns.sample_count, replace=columns.with_replacement))


@kernel
def _draw_sample_kernel(sample: Sample, seed: int, estimator_index: int) -> int:
    return draw_sample(sample, seed, estimator_index)


@helper
def draw_sample(sample: Sample, seed: int, estimator_index: int) -> int:
    """Fill `sample`, retrying until it is not empty, and return the number of distinct rows."""
    seed, row_count = seed + estimator_index, 0
    while row_count == 0:
        seed = mix_bits(seed + 1)
        row_count = _try_draw_sample(sample, seed)
    return row_count


@inline
def _try_draw_sample(sample: Sample, seed: int) -> int:
    """Fill `sample` once, and return the number of distinct rows, which may be 0.

    Sampling with replacement inverts the cumulative probabilities with a guide table. Sampling without replacement is
    sequential selection sampling, after which each selected row is kept with its probability.
    """
    rows, candidate_indices = sample.eligible_rows, sample.candidate_indices
    counts = sample.candidate_counts
    probabilities = sample.probabilities
    candidate_count = len(counts)
    if sample.with_replacement:
        fill_with_zeros(counts)
        for draw_index in range(sample.draw_count):
            variate = sample_uniform(seed, draw_index)
            index = int(variate * candidate_count)
            if len(probabilities):
                index = sample.guide_table[index]
                while probabilities[index] <= variate:
                    index += 1
            counts[index] += 1
    else:
        remaining, state = sample.draw_count, seed
        for index in range(candidate_count):
            state, random_index = sample_integer(state, candidate_count - index)
            counts[index] = random_index < remaining and (
                len(probabilities) == 0 or sample_uniform(seed, index) < probabilities[index]
            )
            remaining -= random_index < remaining

    row_count = 0
    for index in range(len(rows)):
        count = counts[candidate_indices[index] if len(candidate_indices) else index]
        sample.row_indices[row_count], sample.counts[rows[index]] = rows[index], count
        row_count += count > 0
    return row_count
