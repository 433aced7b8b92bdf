"""Writes up to 64 bytes as one vector operation, which Numba will not make of a loop that short.

All 64 bytes from the offset on are touched, so they must lie inside the array.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from apex_core.experience.spec import SPAN_BYTES

_BYTE, _INDEX = ir.IntType(8), ir.IntType(32)
_VECTOR, _QUARTER = ir.VectorType(_BYTE, SPAN_BYTES), ir.VectorType(_BYTE, SPAN_BYTES // 4)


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


def _stream_interleaved(
    _: Any, target: Any, at: Any, a: Any, b: Any, c: Any, d: Any, start: Any
) -> Any:
    """target[at : at + 64] = a[start], b[start], c[start], d[start], a[start + 1] and so on.

    It goes past the cache, which saves reading what is overwritten. Its address must be a multiple
    of 64, and only after `finish_streams` is another thread sure to see it.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        w, x, y, z = (
            builder.load(_pointer(context, builder, a, plane, values[6], _QUARTER), align=1)
            for plane in values[2:6]
        )
        mixed = _zipped(builder, _zipped(builder, w, y), _zipped(builder, x, z))
        store = builder.store(mixed, _pointer(context, builder, target, *values[:2]), SPAN_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([_INDEX(1)]))

    return types.void(target, types.intp, a, a, a, a, types.intp), generate


def _finish_streams(_: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


copy_span, fill_span = intrinsic(_copy_span), intrinsic(_fill_span)
stream_interleaved, finish_streams = intrinsic(_stream_interleaved), intrinsic(_finish_streams)


def _pointer(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any = _VECTOR
) -> Any:
    assert array_type.dtype == types.uint8 and array_type.layout == "C"
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:  # For the fuzz tests.
        for index in (offset, builder.add(offset, offset.type(vector.count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems, 0)
    return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())


def _blend(builder: Any, pointer: Any, new: Any, length: Any) -> None:
    places = _VECTOR(list(range(SPAN_BYTES)))
    is_new = builder.icmp_unsigned("<", places, _repeated(builder, length))
    builder.store(builder.select(is_new, new, builder.load(pointer, align=1)), pointer, align=1)


def _zipped(builder: Any, first: Any, second: Any) -> Any:
    count = first.type.count
    order = [place + half for place in range(count) for half in (0, count)]
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, 2 * count)(order))


def _repeated(builder: Any, byte: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), byte, _INDEX(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, SPAN_BYTES)(None))
