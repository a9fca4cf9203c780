"""Removal of the training data that a model does not need for prediction, before it is saved."""

from dataclasses import replace

from hornbeam.data.fingerprint import compute_fingerprint_checksum
from hornbeam.model.category_omission import omit_categories
from hornbeam.model.metadata import RowSampling, TrainingMetadata
from hornbeam.model.model import Model

ROW_DATA_HINT = "the model was saved without its row data. Save it with include_row_data=True, or refit it"


def redact_model(model: Model) -> Model:
    """Return a model with the same predictions, nothing per training row, and no category that those do not need."""
    model = omit_categories(model)
    schema = model.schema
    if schema.fingerprint_checksum is None:
        checksum = compute_fingerprint_checksum(schema.fingerprint)
        schema = replace(schema, fingerprint=schema.fingerprint[:1], fingerprint_checksum=checksum)
    return replace(model, schema=schema, training_metadata=_redact_metadata(model.training_metadata))


def _redact_metadata(metadata: TrainingMetadata) -> TrainingMetadata:
    if sampling := metadata.sampling:
        stages = tuple(replace(stage, rows=_redact_sampling(stage.rows)) for stage in sampling.stages)
        metadata = replace(metadata, sampling=replace(sampling, stages=stages))
    if out_of_bag := metadata.out_of_bag:
        metadata = replace(metadata, out_of_bag=replace(out_of_bag, values=out_of_bag.values[:0]))
    return metadata


def _redact_sampling(rows: RowSampling) -> RowSampling:
    return replace(
        rows,
        probabilities=None,
        copies=None,
        omits_probabilities=rows.omits_probabilities or rows.probabilities is not None,
        omits_copies=rows.omits_copies or rows.copies is not None,
    )
