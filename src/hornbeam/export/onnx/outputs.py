"""ONNX nodes from the leaves to the graph's outputs: aggregation, inverse link and class selection."""

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto

from hornbeam.exceptions import InputError
from hornbeam.export.leaf_values import apply_voting
from hornbeam.export.onnx.graph import GraphBuilder
from hornbeam.export.onnx.trees import TreeEnsemble, build_tree_ensemble
from hornbeam.inference.aggregation import Aggregation, AggregationMethod
from hornbeam.inference.links import MAX_EXPONENT, Link
from hornbeam.model.model import Model

PREDICTION, PROBABILITIES = "prediction", "probabilities"
DOUBLE = np.dtype(np.float64)


def build_graph(model: Model) -> GraphBuilder:
    """Return the complete graph of `model`, from the raw columns to the predictions."""
    classes, costs = model.target_schema.classes, model.target_schema.costs
    output_count = model.output_count
    output_names = [PREDICTION] if model.target_schema.is_regression else [PREDICTION, PROBABILITIES]
    for name in ("", *output_names):
        if name in model.schema.names:
            raise InputError(f"An input of this ONNX model cannot be named {name!r}. Rename that column and refit.")
    graph = GraphBuilder(model.schema.names)
    ensemble = build_tree_ensemble(graph, model)
    aggregation = model.aggregation or Aggregation.build_mean(1, output_count)
    if aggregation.method is AggregationMethod.MEDIAN:
        values = _add_weighted_median(graph, ensemble, aggregation)
    else:
        raw_scores = _add_raw_scores(graph, ensemble, aggregation, is_classifier=model.target_schema.is_classification)
        values = _add_inverse_link(graph, raw_scores, aggregation)

    if model.target_schema.is_regression and output_count == 1:
        graph.add_output(PREDICTION, graph.add_node("Squeeze", values, [1]), DOUBLE)
    elif model.target_schema.is_regression:
        graph.add_output(PREDICTION, values, DOUBLE, (output_count,))
    else:
        class_scores = values if costs is None else graph.add_node("MatMul", values, -costs)
        labels = _convert_labels(classes)
        prediction = graph.add_node("Gather", labels, graph.add_node("ArgMax", class_scores, axis=1, keepdims=0))
        graph.add_output(PREDICTION, prediction, labels.dtype)
        graph.add_output(PROBABILITIES, values, DOUBLE, (output_count,))
    return graph


def _convert_labels(classes: NDArray) -> NDArray:
    """Convert `classes` to a dtype that ONNX supports: int64, uint64, float64, bool or, for any other, strings."""
    labels = np.array(classes.tolist()) if classes.dtype == object else classes
    if labels.dtype.kind in "iu" and labels.max() < 1 << 63:
        return labels.astype(np.int64)
    if labels.dtype.kind == "f":
        return labels.astype(np.float64)
    return labels if labels.dtype.kind in "bu" else np.array([str(label) for label in classes], object)


def _add_raw_scores(graph: GraphBuilder, ensemble: TreeEnsemble, aggregation: Aggregation, is_classifier: bool) -> str:
    """Add the base score plus the weighted sum of the leaf values, with shape (row_count, score_count)."""
    score_count = len(aggregation.base_score)
    leaf_weights = aggregation.tree_weights[ensemble.leaf_tree_indices, None]
    values = apply_voting(ensemble.leaf_values, aggregation) * leaf_weights
    # A TreeEnsemble leaf holds only one number. Also, onnxruntime merges chained membership tests whose leaves have
    # equal weights, regardless of their targets and missing-value branches. In both cases the operator outputs leaf
    # indices, which are all distinct, and Gather looks up the values.
    if values.shape[1] == 1 and not ensemble.has_categorical_splits:
        output_indices = aggregation.output_offsets[ensemble.leaf_tree_indices].astype(np.int64)
        raw_scores = ensemble.add_leaf_sums(graph, output_indices, values[:, 0], score_count)
    elif values.shape[1] == 1 and score_count > 1:
        output_mask = (aggregation.output_offsets[:, None] == np.arange(score_count)).astype(np.float64)
        raw_scores = graph.add_node("MatMul", ensemble.add_leaf_lookup(graph, values[:, 0]), output_mask)
    elif is_classifier:
        # Votes often tie up to rounding error. A cumulative sum adds them in the same order as `predict`.
        cumulative_votes = graph.add_node("CumSum", ensemble.add_leaf_lookup(graph, values), 1)
        raw_scores = graph.add_node("Gather", cumulative_votes, -1, axis=1)
    else:
        # Not MatMul: before 1.32, onnxruntime fuses it with the division of a mean, and rounds the divisor to float32.
        raw_scores = graph.add_node("ReduceSum", ensemble.add_leaf_lookup(graph, values), [1], keepdims=0)
    return graph.add_node("Add", raw_scores, aggregation.base_score) if aggregation.base_score.any() else raw_scores


def _add_inverse_link(graph: GraphBuilder, raw_scores: str, aggregation: Aggregation) -> str:
    """Add the nodes that convert `raw_scores` to probabilities or predictions.

    The `post_transform` attribute of TreeEnsemble is not used, because onnxruntime maps its values to the wrong
    transforms.
    """
    match aggregation.method, aggregation.link:
        case AggregationMethod.MEAN, _:
            return graph.add_node("Div", raw_scores, aggregation.tree_weights.sum())
        case AggregationMethod.RULE_VOTE, _:
            return graph.add_node("Div", raw_scores, graph.add_node("ReduceSum", raw_scores, [1]))
        case _, Link.LOG:
            return graph.add_node("Exp", raw_scores)
        case _, Link.LOGIT:
            odds = graph.add_node("Exp", graph.add_node("Min", raw_scores, MAX_EXPONENT))
            negative_probability = graph.add_node("Div", 1.0, graph.add_node("Add", odds, 1.0))
            positive_probability = graph.add_node("Mul", odds, negative_probability)
            return graph.add_node("Concat", negative_probability, positive_probability, axis=1)
        case AggregationMethod.SAMME, _:
            shifted_scores = graph.add_node("Sub", raw_scores, graph.add_node("ReduceMax", raw_scores, [1]))
            return graph.add_node("Softmax", graph.add_node("Mul", shifted_scores, aggregation.score_scale), axis=1)
        case _, Link.SOFTMAX:
            return graph.add_node("Softmax", raw_scores, axis=1)
    assert aggregation.link is Link.IDENTITY
    return raw_scores


def _add_weighted_median(graph: GraphBuilder, ensemble: TreeEnsemble, aggregation: Aggregation) -> str:
    """Add the smallest tree prediction whose cumulative weight reaches half the total, with shape (row_count, 1)."""
    values = ensemble.add_leaf_lookup(graph, ensemble.leaf_values[:, 0])
    tree_count = len(aggregation.tree_weights)
    sorted_values, order = graph.add_multi_output_node("TopK", 2, values, [tree_count], axis=1, largest=0)
    cumulative_weights = graph.add_node("CumSum", graph.add_node("Gather", aggregation.tree_weights, order), 1)
    half_weight = graph.add_node("Mul", graph.add_node("Gather", cumulative_weights, [-1], axis=1), 0.5)
    is_upper_half = graph.add_node("GreaterOrEqual", cumulative_weights, half_weight)
    median_index = graph.add_node("ArgMax", graph.add_node("Cast", is_upper_half, to=TensorProto.INT32), axis=1)
    return graph.add_node("GatherElements", sorted_values, median_index, axis=1)
