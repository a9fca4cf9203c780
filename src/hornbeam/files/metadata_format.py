"""Conversion of training metadata to and from the `findings` of a model file."""

from typing import Any

from hornbeam.model.metadata import (
    BoostingHistory,
    ColumnSampling,
    OutOfBagResult,
    PruningCurve,
    RowSampling,
    SamplingHistory,
    SamplingStage,
    TrainingMetadata,
)


def serialize_metadata(metadata: TrainingMetadata) -> dict[str, Any]:
    """Return the stored form of `metadata`, which omits the keys that do not apply."""
    curve, boosting, sampling, out_of_bag = (
        metadata.pruning_curve,
        metadata.boosting,
        metadata.sampling,
        metadata.out_of_bag,
    )
    stored = {
        "ccp_alpha": metadata.ccp_alpha,
        "cv_alphas": curve and curve.alphas,
        "cv_leaves": curve and curve.leaf_counts,
        "cv_losses": curve and curve.losses,
        "rounds": boosting and max(boosting.iteration_counts),
        "member_rounds": boosting and boosting.iteration_counts,
        "curves": boosting and boosting.loss_curves,
        "score_curves": boosting and boosting.score_curves,
        "member_parameters": boosting and boosting.resolved_parameters,
        "row_count": metadata.row_count,
        "seed": boosting and boosting.seed,
        "fold_count": boosting and boosting.fold_count,
        **(_serialize_sampling(sampling) if sampling else {}),
        "errors": metadata.estimator_errors,
        "winnowed": metadata.winnowed_columns,
        "trial_sizes": metadata.trial_sizes,
        "column_formats": metadata.column_formats,
        "tree_parameters": metadata.tree_parameters,
        "draw_unit": metadata.sampled_target_scale,
        "oob_values": out_of_bag and out_of_bag.values,
        "oob_score": out_of_bag and out_of_bag.score,
        "is_sampled": (sampling and sampling.is_subsampled) or None,
    }
    return {key: value for key, value in stored.items() if value is not None}


def _serialize_sampling(sampling: SamplingHistory) -> dict[str, Any]:
    *previous_stages, last_stage = sampling.stages
    stored_stages = [{"end": stage.estimator_indices.stop} | _serialize_stage(stage) for stage in previous_stages]
    return _serialize_stage(last_stage) | {
        "earlier_stages": stored_stages or None,
        "column_draws": sampling.columns and [sampling.columns.sample_count, sampling.columns.with_replacement],
    }


def _serialize_stage(stage: SamplingStage) -> dict[str, Any]:
    sampler: dict[str, Any] = {
        "row_count": stage.rows.row_count,
        "draws": stage.rows.sample_count,
        "replaces": stage.rows.with_replacement,
        "chances": stage.rows.probabilities,
        "seed": stage.rows.seed,
    }
    if stage.rows.copies is not None:
        sampler["copies"] = stage.rows.copies
    if stage.rows.omits_probabilities or stage.rows.omits_copies:
        sampler |= {"omits_chances": stage.rows.omits_probabilities, "omits_copies": stage.rows.omits_copies}
    return {"sampler": sampler, "checksum": stage.dataset_checksum}


def deserialize_metadata(stored: dict[str, Any], estimator_count: int) -> TrainingMetadata:
    """Invert `serialize_metadata` for a model of `estimator_count` base estimators. Values are not validated."""
    pruning_curve = boosting = out_of_bag = None
    if stored.keys() & {"cv_alphas", "cv_leaves", "cv_losses"}:
        pruning_curve = PruningCurve(stored["cv_alphas"], stored["cv_leaves"], stored["cv_losses"])
    if "member_rounds" in stored:
        boosting = BoostingHistory(
            stored["member_rounds"],
            stored["curves"],
            stored["seed"],
            stored["fold_count"],
            stored.get("score_curves"),
            stored.get("member_parameters"),
        )
        if stored["rounds"] != max(boosting.iteration_counts):
            raise ValueError("findings.member_rounds does not match findings.rounds; expected its maximum")
    if stored.keys() & {"oob_values", "oob_score"}:
        out_of_bag = OutOfBagResult(stored["oob_values"], stored["oob_score"])
    return TrainingMetadata(
        row_count=stored.get("row_count"),
        tree_parameters=stored.get("tree_parameters"),
        ccp_alpha=stored.get("ccp_alpha"),
        pruning_curve=pruning_curve,
        sampling=_deserialize_sampling(stored, estimator_count) if "sampler" in stored else None,
        sampled_target_scale=stored.get("draw_unit"),
        out_of_bag=out_of_bag,
        estimator_errors=stored.get("errors"),
        boosting=boosting,
        winnowed_columns=stored.get("winnowed"),
        trial_sizes=stored.get("trial_sizes"),
        column_formats=stored.get("column_formats"),
    )


def _deserialize_sampling(stored: dict[str, Any], estimator_count: int) -> SamplingHistory:
    stages: list[SamplingStage] = []
    stored_stages: list[dict[str, Any]] = [*stored.get("earlier_stages", ()), stored | {"end": estimator_count}]
    for stage in stored_stages:
        sampler = stage["sampler"]
        rows = RowSampling(
            sampler["row_count"],
            sampler["draws"],
            sampler["replaces"],
            sampler["chances"],
            sampler["seed"],
            sampler.get("copies"),
            bool(sampler.get("omits_chances")),
            bool(sampler.get("omits_copies")),
        )
        start = stages[-1].estimator_indices.stop if stages else 0
        stages.append(SamplingStage(range(start, stage["end"]), rows, stage["checksum"]))
    columns = ColumnSampling(*stored["column_draws"]) if "column_draws" in stored else None
    return SamplingHistory(tuple(stages), columns, bool(stored.get("is_sampled")))
