"""The Numba type of an array inside a kernel: a pointer and a size.

A buffer is one-dimensional, has no negative indices, and reads its items as int64 or float64. Numba's array type takes
seven words to pass and checks the sign of every index; a buffer avoids both, so kernels compile and run faster.
Indices are bounds-checked only under `NUMBA_BOUNDSCHECK=1`.
"""

import operator
from typing import Any

from numba.core import cgutils, config, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model


class BufferType(types.Type):
    """Numba type of a flat buffer whose items are stored as `item_type` and read as `widened_type`."""

    def __init__(self, item_type: Any) -> None:
        self.item_type = item_type
        self.widened_type = types.int64 if isinstance(item_type, types.Integer) else types.float64
        super().__init__(f"Buffer[{item_type}]")


@register_model(BufferType)
class _BufferModel(models.StructModel):
    """Data model of a buffer: the data pointer and the item count."""

    def __init__(self, manager: Any, buffer: BufferType) -> None:
        super().__init__(manager, buffer, [("data", types.CPointer(buffer.item_type)), ("size", types.int64)])


@infer_global(operator.getitem)
class _GetItemTemplate(AbstractTemplate):
    """Type inference for `buffer[index]` and `buffer[start:stop]`."""

    def generic(self, arguments: Any, keywords: Any) -> Any:
        buffer, index = arguments
        if not isinstance(buffer, BufferType):
            return None
        if isinstance(index, types.SliceType):
            return signature(buffer, buffer, index)
        return signature(buffer.widened_type, buffer, types.int64)


@infer_global(operator.setitem)
class _SetItemTemplate(AbstractTemplate):
    """Type inference for `buffer[index] = value`."""

    def generic(self, arguments: Any, keywords: Any) -> Any:
        buffer = arguments[0]
        return (
            signature(types.none, buffer, types.int64, buffer.widened_type) if isinstance(buffer, BufferType) else None
        )


@infer_global(len)
class _LengthTemplate(AbstractTemplate):
    """Type inference for `len(buffer)`."""

    def generic(self, arguments: Any, keywords: Any) -> Any:
        return signature(types.int64, *arguments) if isinstance(arguments[0], BufferType) else None


def emit_item_pointer(context: Any, builder: Any, buffer: Any, index: Any, span: Any = 1) -> Any:
    """Emit a pointer to `buffer[index]`. With bounds checking on, `span` items from `index` must be in bounds."""
    if config.BOUNDSCHECK:
        size = builder.extract_value(buffer, 1)
        is_past_end = builder.icmp_signed(
            ">", builder.add(index, index.type(span) if isinstance(span, int) else span), size
        )
        with cgutils.if_unlikely(builder, builder.or_(is_past_end, builder.icmp_signed("<", index, index.type(0)))):
            context.call_conv.return_user_exc(builder, IndexError, ("a kernel's index is out of bounds",))
    return builder.gep(builder.extract_value(buffer, 0), [index], inbounds=True)


@lower_builtin(operator.getitem, BufferType, types.int64)
def _lower_get_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    item = builder.load(emit_item_pointer(context, builder, *arguments))
    return context.cast(builder, item, call.args[0].item_type, call.return_type)


@lower_builtin(operator.getitem, BufferType, types.SliceType)
def _lower_get_slice(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    """Emit a view of `buffer[start:stop]`. The stop is clamped to the buffer's size, and a step is ignored."""
    buffer = arguments[0]
    bounds = context.make_helper(builder, call.args[1], arguments[1])
    size = builder.extract_value(buffer, 1)
    stop = builder.select(builder.icmp_signed("<", bounds.stop, size), bounds.stop, size)
    view = builder.insert_value(buffer, emit_item_pointer(context, builder, buffer, bounds.start, span=0), 0)
    return builder.insert_value(view, builder.sub(stop, bounds.start), 1)


@lower_builtin(operator.setitem, BufferType, types.int64, types.Number)
def _lower_set_item(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    item = context.cast(builder, arguments[2], call.args[2], call.args[0].item_type)
    builder.store(item, emit_item_pointer(context, builder, *arguments[:2]))
    return context.get_dummy_value()


@lower_builtin(len, BufferType)
def _lower_length(context: Any, builder: Any, call: Any, arguments: Any) -> Any:
    return builder.extract_value(arguments[0], 1)
