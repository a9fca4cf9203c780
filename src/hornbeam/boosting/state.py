"""The structs of the boosting kernel. Row indices are local to this machine's shard."""

from hornbeam.growers.histogram.state import GrowerState
from hornbeam.growers.packer import Packer
from hornbeam.model_selection.roles import TRAINING as TRAINING_ROLE
from hornbeam.model_selection.roles import VALIDATION as VALIDATION_ROLE
from hornbeam.objectives.losses import LossState
from hornbeam.runtime.jit import Bytes, Float32s, Floats, Int32s, Ints, Struct

TRAINING, VALIDATION = TRAINING_ROLE - 1, VALIDATION_ROLE - 1  # indices into pairs of losses, weights and row counts


class BoosterData(Struct):
    """The targets, weights and roles of one booster's rows. It is constant, and shared by the threads."""

    labels: Int32s  # empty for regression
    targets: Floats  # empty for classification
    target_offset: float  # these two convert `targets` to kernel units
    target_scale: float
    weights: Floats  # empty if all sample weights are 1
    roles: Bytes  # per row. The SIMD lanes past the last row read 0, which is the role of an unused row
    output_count: int
    row_offset: int  # the number of training rows on machines of lower rank
    training_row_count: int  # over all machines
    training_weight: float  # over all machines
    validation_weight: float


class SamplingConfig(Struct):
    """How each tree's in-bag rows are drawn."""

    seed: int
    subsample: float
    uses_goss: bool  # gradient-based one-side sampling


class BoosterScratch(Struct):
    """One thread's buffers whose contents do not outlive one step of an iteration."""

    probabilities: Floats  # softmax of one vector of rows, shape (output_count, LANES)
    bucket_counts: Ints  # a histogram of magnitudes
    statistics: Ints  # the two quantized loss sums, then the bits of the largest gradient and Hessian
    distant_leaves: Ints  # a batch of leaves to renew
    tail_weights: Ints  # per distant leaf: the quantized weight that must lie at or beyond its step
    distance_prefixes: Ints  # per distant leaf: the leading bits of its step
    step_ranges: Floats  # per node: the smallest and the largest renewed step of its leaves


class IterationResults(Struct):
    """The output of one call of `run_iterations`. Only the thread of rank 0 writes it."""

    packer: Packer  # receives the trees
    loss_sums: Floats  # `BoosterState.loss_sums` after each iteration, shape (iteration_count, 2)
    validation_changes: Floats  # robust losses only: each iteration's change in the validation loss sum


class ScoreHistory(Struct):
    """One thread's part of the validation rows' raw scores after each iteration of a call. Empty without a metric."""

    rows: Int32s  # this thread's validation rows
    first_index: int  # their offset among this machine's validation rows
    row_count: int  # of this machine's validation rows
    scores: Floats  # shape (iteration_count, output_count, row_count); shared by the threads


class BoosterState(Struct):
    """One thread's handle on a booster."""

    # Configuration.
    data: BoosterData
    sampling: SamplingConfig
    split_l2_fraction: float  # see `BoosterConfig`

    # State that the threads share. Each writes only its own rows.
    scores: Floats  # raw scores, shape (output_count, row_count)
    gradients: Float32s  # weighted (gradient, Hessian) pairs, shape (output_count, row_count, 2)
    external_derivatives: Float32s  # see `LossEvaluator.derivatives`

    # State of this thread.
    grower: GrowerState
    loss: LossState
    loss_sums: Floats  # weighted training and validation loss at the last evaluation
    max_gains: Floats  # per output: `GrowerState.max_gain` after its last tree
    max_gradient: float  # largest absolute value over the training rows, before sample weights
    max_hessian: float

    scratch: BoosterScratch
    results: IterationResults
    history: ScoreHistory
