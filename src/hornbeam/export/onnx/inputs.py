"""ONNX nodes that encode the raw columns as the float64 feature matrix of the trees."""

import unicodedata
from functools import cache

import numpy as np
from numpy.typing import NDArray

from hornbeam.data.column_types import ColumnType
from hornbeam.data.derived_features import FeatureType
from hornbeam.data.schema import Column
from hornbeam.export.onnx.graph import ML_DOMAIN, GraphBuilder
from hornbeam.model.model import Model

# Added to every category code, because onnx's reference evaluator reads the value 0 as the end of a category set.
CODE_OFFSET = 1


def add_feature_matrix(graph: GraphBuilder, model: Model, feature_indices: NDArray[np.int64]) -> str:
    """Declare one input per column, and return the name of the matrix with shape (row_count, len(feature_indices)).

    `feature_indices` are numbered as in the packed trees.
    """
    columns = model.schema.columns
    for column in columns:
        graph.add_input(column.name, object if column.column_type == ColumnType.CATEGORY else np.float64)

    @cache
    def add_column_vector(column_index: int) -> str:
        column = columns[column_index]
        values = _add_category_codes(graph, column) if column.column_type == ColumnType.CATEGORY else column.name
        return graph.add_node("Unsqueeze", values, [1])

    vectors = []
    for feature_index in feature_indices.tolist():
        feature = model.derived_features.resolve_feature(feature_index, len(columns))
        vector = add_column_vector(feature.source_columns[0])
        column = columns[feature.source_columns[0]]
        if feature.feature_type == FeatureType.TARGET_ENCODING:
            vector = graph.add_node("Gather", feature.parameters, vector)
        elif column.column_type == ColumnType.CATEGORY:  # convert the codes to float64, and the missing code to NaN
            codes = np.arange(len(column.categories) + 1) + CODE_OFFSET
            vector = graph.add_node("Gather", np.append(codes, np.nan), vector)
        vectors.append(vector)
    return graph.add_node("Concat", *vectors, axis=1)


def _add_category_codes(graph: GraphBuilder, column: Column) -> str:
    """Add a node that maps the strings of `column` to category codes.

    With n categories, an unseen category gets the code n and a missing value ("") n + 1, as in a target encoding.
    """
    unseen_code = len(column.categories)
    # ONNX has no Unicode normalization, so the decomposed (NFD) form of each name is a key too.
    codes = {unicodedata.normalize("NFD", name): code for code, name in enumerate(column.categories)}
    codes |= {name: code for code, name in enumerate(column.categories)} | {"": unseen_code + 1}
    return graph.add_node(
        "LabelEncoder",
        column.name,
        domain=ML_DOMAIN,
        keys_strings=[name.encode() for name in codes],
        values_int64s=list(codes.values()),
        default_int64=unseen_code,
    )
