"""Writes up to 64 bytes as one vector operation, which Numba will not make of a loop that short.

All 64 bytes from the offset on are read and written back, so they must lie inside the array.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from apex_core.experience.spec import SPAN_BYTES

_BYTE = ir.IntType(8)
_VECTOR = ir.VectorType(_BYTE, SPAN_BYTES)


def _copy_span(_: Any, target: Any, at: Any, source: Any, start: Any, length: Any) -> Any:
    """target[at : at + length] = source[start : start + length]"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        copied = builder.load(_pointer(context, builder, source, *values[2:4]), align=1)
        _blend(builder, _pointer(context, builder, target, *values[:2]), copied, values[4])

    return types.void(target, types.intp, source, types.intp, types.uint8), generate


def _fill_span(_: Any, target: Any, at: Any, byte: Any, length: Any) -> Any:
    """target[at : at + length] = byte"""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, target, *values[:2])
        _blend(builder, pointer, _repeated(builder, values[2]), values[3])

    return types.void(target, types.intp, types.uint8, types.uint8), generate


copy_span, fill_span = intrinsic(_copy_span), intrinsic(_fill_span)


def _pointer(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    assert array_type.dtype == types.uint8 and array_type.layout == "C"
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:  # For the fuzz tests.
        for index in (offset, builder.add(offset, offset.type(SPAN_BYTES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems, 0)
    return builder.bitcast(builder.gep(array.data, [offset]), _VECTOR.as_pointer())


def _blend(builder: Any, pointer: Any, new: Any, length: Any) -> None:
    places = _VECTOR(list(range(SPAN_BYTES)))
    is_new = builder.icmp_unsigned("<", places, _repeated(builder, length))
    builder.store(builder.select(is_new, new, builder.load(pointer, align=1)), pointer, align=1)


def _repeated(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), byte, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), SPAN_BYTES)(None))
