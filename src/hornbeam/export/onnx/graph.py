"""A builder for ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import AttributeProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hornbeam.exceptions import InputError

ML_DOMAIN = "ai.onnx.ml"
# Pinned, because the defaults of the onnx package are often newer than any runtime supports.
OPSETS, IR_VERSION = {"": 21, ML_DOMAIN: 5}, 10
MAX_GRAPH_BYTES = (1 << 31) - (1 << 20)  # the protobuf limit, minus 1 MiB reserved for names
ROW_DIMENSION = "rows"  # symbolic name of the first axis of every input and output


class GraphBuilder:
    """Collects the inputs, nodes, constants and outputs of an ONNX graph. Tensors are referred to by name."""

    def __init__(self, reserved_names: Sequence[str]) -> None:
        """Start an empty graph whose generated tensor names cannot collide with `reserved_names`."""
        self._prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in reserved_names))
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._outputs: list[ValueInfoProto] = []

    def add_input(self, name: str, dtype: type) -> None:
        """Declare the graph input `name`, with shape (row_count,)."""
        self._inputs.append(_build_value_info(name, np.dtype(dtype), ()))

    def add_output(self, name: str, tensor: str, dtype: np.dtype, row_shape: tuple[int, ...] = ()) -> None:
        """Expose `tensor` as the graph output `name`, with shape (row_count, *row_shape)."""
        self._nodes.append(helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(_build_value_info(name, dtype, row_shape))

    def add_node(self, operator: str, *inputs: ArrayLike, domain: str = "", **attributes: Any) -> str:
        """Add an `operator` node and return the name of its output. Non-string `inputs` become constants."""
        return self.add_multi_output_node(operator, 1, *inputs, domain=domain, **attributes)[0]

    def add_multi_output_node(
        self, operator: str, output_count: int, *inputs: ArrayLike, domain: str = "", **attributes: Any
    ) -> list[str]:
        """Add an `operator` node as `add_node` does, and return the names of its `output_count` outputs."""
        input_names = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in inputs]
        output_names = [f"{self._prefix}{operator}{len(self._nodes)}_{index}" for index in range(output_count)]
        node = helper.make_node(operator, input_names, output_names, domain=domain)
        node.attribute.extend(_build_attribute(name, value) for name, value in attributes.items())
        self._nodes.append(node)
        return output_names

    def _add_constant(self, value: ArrayLike) -> str:
        name = f"{self._prefix}constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def serialize(self, name: str) -> bytes:
        """Return the serialized ONNX model, with `name` as the name of its graph."""
        validate_graph_size(
            sum(node.ByteSize() for node in self._nodes) + sum(constant.ByteSize() for constant in self._constants)
        )
        graph = helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants)
        opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items()]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="hornbeam")
        return model.SerializeToString()


def validate_graph_size(byte_count: int) -> None:
    """Raise `InputError` if a graph of `byte_count` bytes does not fit in an ONNX file."""
    if byte_count > MAX_GRAPH_BYTES:
        raise InputError("This model exceeds the ONNX file size limit of 2 GB. Fit fewer or smaller trees.")


def _build_value_info(name: str, dtype: np.dtype, row_shape: tuple[int, ...]) -> ValueInfoProto:
    name.encode()  # raises a UnicodeEncodeError that contains the text; protobuf's error does not
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), [ROW_DIMENSION, *row_shape])


def _build_attribute(name: str, value: Any) -> AttributeProto:
    """Return a node attribute. An int64 array becomes a list of integers, and any other array a tensor."""
    if not isinstance(value, np.ndarray):
        return helper.make_attribute(name, value)
    if value.dtype == np.int64:  # `make_attribute` would check the type of every element
        return AttributeProto(name=name, type=AttributeProto.INTS, ints=value.tolist())
    return helper.make_attribute(name, numpy_helper.from_array(value))
