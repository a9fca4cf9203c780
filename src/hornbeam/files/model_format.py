"""The model format: a model as a dict of built-in values and NumPy arrays, under the keys of docs/model-file.md.

Model files and pickles both store this dict, so no Python class or field name is part of either.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from hornbeam.data.column_types import ColumnType
from hornbeam.data.derived_features import DerivedFeatures
from hornbeam.data.schema import Column, Schema
from hornbeam.data.target_schema import TargetSchema
from hornbeam.files.metadata_format import deserialize_metadata, serialize_metadata
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.links import Link
from hornbeam.model.model import Model
from hornbeam.tree.packed import PackedTrees

VERSION = 2  # adds optional keys to format 1, so one reader serves both
# The file names the aggregation method and the link in one key.
_LINK_NAMES = {
    (AggregationMethod.MEAN, Link.IDENTITY): "mean",
    (AggregationMethod.SUM, Link.IDENTITY): "identity",
    (AggregationMethod.SUM, Link.LOG): "exp",
    (AggregationMethod.SUM, Link.LOGIT): "logistic",
    (AggregationMethod.SUM, Link.SOFTMAX): "softmax",
    (AggregationMethod.SAMME, Link.SOFTMAX): "samme",
    (AggregationMethod.MEDIAN, Link.IDENTITY): "median",
    (AggregationMethod.RULE_VOTE, Link.IDENTITY): "share",
}


def serialize_model(model: Model) -> dict[str, Any]:
    """Return the stored form of `model`, which shares its arrays."""
    return {
        "estimator": model.estimator_name,
        "parameters": model.parameters,
        "findings": serialize_metadata(model.training_metadata),
        **serialize_schemas(model.schema, model.target_schema),
        "trees": _serialize_trees(model.trees),
        "blend": model.aggregation and serialize_aggregation(model.aggregation),
        "orderings": {
            "column": model.derived_features.source_columns,
            "start": model.derived_features.offsets,
            "rank": model.derived_features.values,
        },
    }


def deserialize_model(stored: dict[str, Any]) -> Model:
    """Invert `serialize_model`. A model from an untrusted source must then pass `check_model`."""
    schema, target_schema = deserialize_schemas(stored)
    trees = _deserialize_trees(stored["trees"])
    return Model(
        schema=schema,
        target_schema=target_schema,
        trees=trees,
        aggregation=stored["blend"] and deserialize_aggregation(stored["blend"]),
        derived_features=DerivedFeatures(
            source_columns=stored["orderings"]["column"],
            offsets=stored["orderings"]["start"],
            values=stored["orderings"]["rank"],
        ),
        estimator_name=stored["estimator"],
        parameters=dict(stored["parameters"]),
        training_metadata=deserialize_metadata(dict(stored["findings"]), len(trees)),
    )


def serialize_schemas(schema: Schema, target_schema: TargetSchema) -> dict[str, Any]:
    return {
        "columns": [
            [column.name, column.column_type.value, column.categories, column.resolution] for column in schema.columns
        ],
        "ranges": np.array([[column.min_value, column.max_value] for column in schema.columns], np.float64),
        "omitted_categories": [column.omitted_category_count for column in schema.columns],
        "fingerprint": schema.fingerprint,
        "fingerprint_checksum": schema.fingerprint_checksum,
        "exact_categories": not any(column.has_legacy_names for column in schema.columns),
        "is_named": schema.has_column_names,
        "targets": target_schema.names,
        "classes": target_schema.classes if target_schema.is_classification else None,
        "costs": target_schema.costs,
    }


def deserialize_schemas(stored: dict[str, Any]) -> tuple[Schema, TargetSchema]:
    columns = tuple(
        Column(name, ColumnType(column_type), tuple(categories), float(resolution), float(minimum), float(maximum))
        for (name, column_type, categories, resolution), (minimum, maximum) in zip(
            stored["columns"], stored["ranges"], strict=True
        )
    )
    if any(omitted_counts := stored.get("omitted_categories", ())):
        columns = tuple(
            replace(column, omitted_category_count=count) for column, count in zip(columns, omitted_counts, strict=True)
        )
    if not stored.get("exact_categories"):
        columns = tuple(replace(column, has_legacy_names=True) if column.categories else column for column in columns)
    schema = Schema(columns, bool(stored["is_named"]), stored["fingerprint"], stored.get("fingerprint_checksum"))
    return schema, TargetSchema.from_classes(tuple(stored["targets"]), stored["classes"], stored["costs"])


def _serialize_trees(trees: PackedTrees) -> dict[str, Any]:
    return {
        "starts": trees.offsets,
        "nodes": trees.nodes,
        "lists": trees.category_lists,
        "clearance": trees.threshold_margin,
        "rows": trees.row_counts,
        "weight": trees.weight,
        "impurity": trees.impurity,
        "value": trees.value,
        "draws": trees.sampled_targets,
        "summed_by": trees.statistics_criterion,
        "spreads": trees.uses_fractional_instances,
    }


def _deserialize_trees(stored: dict[str, Any]) -> PackedTrees:
    return PackedTrees(
        offsets=stored["starts"],
        nodes=stored["nodes"],
        category_lists=stored["lists"],
        threshold_margin=stored["clearance"],
        row_counts=stored["rows"],
        weight=stored["weight"],
        impurity=stored["impurity"],
        value=stored["value"],
        sampled_targets=stored["draws"],
        statistics_criterion=stored["summed_by"],
        uses_fractional_instances=stored["spreads"],
    )


def serialize_aggregation(aggregation: Aggregation) -> dict[str, Any]:
    return {
        "factors": aggregation.tree_weights,
        "first_outputs": aggregation.output_offsets,
        "base": aggregation.base_score,
        "link": _LINK_NAMES[aggregation.method, aggregation.link],
        "counts_votes": aggregation.uses_hard_voting,
    }


def deserialize_aggregation(stored: dict[str, Any]) -> Aggregation:
    if stored["link"] not in _LINK_NAMES.values():
        raise ValueError(f"blend.link is invalid; expected one of {', '.join(_LINK_NAMES.values())}")
    method, link = next(key for key, name in _LINK_NAMES.items() if name == stored["link"])
    return Aggregation(
        tree_weights=stored["factors"],
        output_offsets=stored["first_outputs"],
        base_score=stored["base"],
        method=method,
        link=link,
        uses_hard_voting=stored["counts_votes"],
    )
