"""Training of a gradient boosting model on one machine. `hornbeam.dask` runs the same steps on a cluster."""

from hornbeam.boosting.binned_dataset import build_shard
from hornbeam.boosting.config import BoostingConfig
from hornbeam.boosting.merge import build_warm_start, merge_boosters
from hornbeam.boosting.splits import plan_splits
from hornbeam.boosting.train import BoosterResult, EnsembleTrainer
from hornbeam.data.dataset import Dataset
from hornbeam.model.model import Model
from hornbeam.runtime.communicator import LOCAL_COMMUNICATOR
from hornbeam.runtime.monitor import IterationMonitor
from hornbeam.training.cart import create_thread_pool


def train_gradient_boosting(
    dataset: Dataset,
    validation: Dataset | None,
    config: BoostingConfig,
    previous_model: Model | None,
    thread_count: int,
    monitor: IterationMonitor | None,
) -> Model:
    """Bin `dataset` and `validation`, train the boosters, and merge them with those of `previous_model`, if any."""
    plan = plan_splits(dataset, config)
    binning_pool = create_thread_pool(dataset.row_count * dataset.column_count, thread_count)
    shard = build_shard(dataset, validation, config.max_bins, binning_pool)
    warm_start = build_warm_start(previous_model, dataset, validation, thread_count) if previous_model else None
    trainer = EnsembleTrainer(shard, plan, config, thread_count, LOCAL_COMMUNICATOR)

    def build_model(results: list[BoosterResult], is_warm_start: bool = True) -> Model:
        base_model = previous_model if is_warm_start else None
        return merge_boosters(dataset, dataset.row_count, config, results, trainer.objective, base_model)

    return build_model(trainer.train(warm_start, monitor, build_model))
