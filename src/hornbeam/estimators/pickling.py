"""The state of a fitted model in a pickle: the model format, which names no class or module of Hornbeam."""

from typing import Any

from hornbeam.estimators.external import ExternalEnsemble
from hornbeam.exceptions import InputError
from hornbeam.files import model_format
from hornbeam.files.metadata_format import deserialize_metadata, serialize_metadata
from hornbeam.model.model import Model


def serialize_fitted_model(model: Model | ExternalEnsemble) -> dict[str, Any]:
    """Return the stored form of `model`. An external ensemble has its base estimators in place of trees."""
    if isinstance(model, Model):
        return {"format": model_format.VERSION} | model_format.serialize_model(model)
    return {
        "format": model_format.VERSION,
        "estimator": model.estimator_name,
        "findings": serialize_metadata(model.training_metadata),
        **model_format.serialize_schemas(model.schema, model.target_schema),
        "blend": model_format.serialize_aggregation(model.aggregation),
        "estimators": model.estimators,
        "estimator_columns": model.columns,
    }


def deserialize_fitted_model(stored: dict[str, Any]) -> Model | ExternalEnsemble:
    """Invert `serialize_fitted_model`. The model is not checked, since a pickle can run any code anyway."""
    if stored["format"] > model_format.VERSION:
        raise InputError(
            f"The pickled model has format {stored['format']}, from a newer Hornbeam; "
            f"this version reads up to {model_format.VERSION}."
        )
    if "trees" in stored:
        return model_format.deserialize_model(stored)
    schema, target_schema = model_format.deserialize_schemas(stored)
    return ExternalEnsemble(
        schema=schema,
        target_schema=target_schema,
        estimators=stored["estimators"],
        columns=stored["estimator_columns"],
        aggregation=model_format.deserialize_aggregation(stored["blend"]),
        estimator_name=stored["estimator"],
        training_metadata=deserialize_metadata(stored["findings"], len(stored["estimators"])),
    )
