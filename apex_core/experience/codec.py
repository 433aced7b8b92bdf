"""The lossless frame codec. A frame is coded as the spans in which it differs from the last.

A span is two bytes, `skip` and `kind << 6 | length - 1`, and then its payload. It leaves `skip`
bytes of the canvas as they are and paints the next `length`:

    LITERAL  with `length` payload bytes
    FILL     with one payload byte, repeated
    ABOVE    with the bytes one row up

The fourth kind paints nothing. Its six low bits are END (the frame is complete), CLEAR (zero the
canvas, first in a key frame) or a count of 256 further bytes to skip. A row has 64 bytes or more.

The decoder trusts nothing that it reads: bad code gives an error, never a stray access.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from apex_core.arrays import Array, Bytes, copy_bytes, kernel
from apex_core.experience.spans import copy_span, fill_span, finish_streams, stream_interleaved
from apex_core.experience.spec import SPAN_BYTES

KEY_PERIOD_FRAMES = 8
PADDING_BYTES = SPAN_BYTES  # The decoder reads whole vectors, so this much must follow any code.

_LITERAL, _FILL, _ABOVE, _CONTROL = 0, 1, 2, 3
_MAX_JUMP, _CLEAR, _END = 61, 62, 63
_WORTHWHILE_RUN = 5  # A shorter run costs more as a span of its own than inside a literal.
_WORTHWHILE_GAP = 3
_EVERY_BYTE = np.uint64(0x0101010101010101)
_LOW_BYTES = np.array([2 ** (8 * count) - 1 for count in range(9)], np.uint64)


@kernel
def _words(data: Bytes) -> Array:
    """A view whose element i is the eight bytes from data[i] on."""
    aligned = data[: data.size // 8 * 8].view(np.uint64)
    return as_strided(aligned, shape=(max(0, data.size - 7),), strides=(1,))


@kernel
def encode(frames: Bytes, row_bytes: int) -> tuple[Bytes, Array]:
    """Code frames [count, frame_bytes]. Returns the code, and where each frame's code ends."""
    count, size = frames.shape
    code = np.empty(count * (2 * size + 16), np.uint8)
    ends = np.empty(count, np.uint32)
    # The last frame and this one, side by side: every comparison is then with an earlier byte.
    pair = np.zeros(2 * size + PADDING_BYTES, np.uint8)
    at = 0
    for index in range(count):
        if index % KEY_PERIOD_FRAMES == 0:
            code[at], code[at + 1] = 0, _CONTROL << 6 | _CLEAR
            at += 2
            pair[:size] = 0
        else:
            copy_bytes(frames[index - 1], pair)
        copy_bytes(frames[index], pair[size:])
        ends[index] = at = _encode_frame(pair, size, row_bytes, code, at)
    return code[:at], ends


@kernel
def _repeats(words: Array, start: int, distance: int, limit: int) -> int:
    """How many bytes from `start` on, short of `limit`, equal those `distance` before them."""
    end, different = start, np.uint64(0)
    while end < limit:
        different = words[np.uint64(end)] ^ words[np.uint64(end - distance)]
        if different:
            break
        end += 8
    while different and not different & np.uint64(255):
        different >>= np.uint64(8)
        end += 1
    return min(end, limit) - start


@kernel
def _encode_frame(pair: Bytes, size: int, row_bytes: int, code: Bytes, at: int) -> int:
    words, frame_end, second_row = _words(pair), 2 * size, size + row_bytes
    gap_mask, run_mask = _LOW_BYTES[_WORTHWHILE_GAP], _LOW_BYTES[_WORTHWHILE_RUN]
    painted = size
    while painted < frame_end:
        skip = _repeats(words, painted, size, frame_end)
        start = painted + skip
        if start == frame_end:
            break
        while skip > 255:
            jump = min(skip >> 8, _MAX_JUMP)
            code[at], code[at + 1] = 0, _CONTROL << 6 | jump
            skip -= jump << 8
            at += 2

        limit = min(frame_end, start + SPAN_BYTES)
        above = _repeats(words, start, row_bytes, limit) if start >= second_row else 0
        fill = 1 + _repeats(words, start + 1, 1, limit)
        end = start + 1  # Of a literal, which stops where something cheaper can take over.
        while end < limit and max(above, fill) < _WORTHWHILE_RUN:
            word = words[end]
            if (
                not (word ^ words[end - size]) & gap_mask
                or not (word ^ np.uint64(pair[end]) * _EVERY_BYTE) & run_mask
                or (end >= second_row and not (word ^ words[end - row_bytes]) & run_mask)
            ):
                break
            end += 1

        if above >= max(fill, end - start):
            kind, length, payload = _ABOVE, above, 0
        elif fill >= end - start:
            kind, length, payload = _FILL, fill, 1
        else:
            kind, length, payload = _LITERAL, end - start, end - start
        code[at], code[at + 1] = skip, kind << 6 | length - 1
        for i in range(payload):
            code[at + 2 + i] = pair[start + i]
        at += 2 + payload
        painted = start + length

    code[at], code[at + 1] = 0, _CONTROL << 6 | _END
    return at + 2


@kernel
def new_canvas(frame_bytes: int, row_bytes: int) -> Bytes:
    """A frame, with a blank row before it for ABOVE to read and padding after it."""
    return np.zeros(row_bytes + frame_bytes + PADDING_BYTES, np.uint8)


@kernel
def is_key_frame(code: Bytes, at: int) -> bool:
    return bool(at + 1 < code.size and code[at + 1] == _CONTROL << 6 | _CLEAR)


@kernel
def paint(code: Bytes, at: int, frames: int, canvas: Bytes, row_bytes: int) -> int:
    """Paint `frames` frames from code[at]. Returns where their code ends, or -1 if it is bad."""
    code_end, canvas_end = code.size - PADDING_BYTES, canvas.size - PADDING_BYTES
    unsigned = np.uint64  # Numba tests a signed index for being negative, on every access.
    pen, frame_start = row_bytes, at
    while frames > 0:
        if at < 0 or at + 2 > code_end:
            return -1
        pen += int(code[unsigned(at)])
        kind, low_bits = divmod(int(np.int64(code[unsigned(at + 1)])), 64)
        at += 2
        if kind == _CONTROL:
            if low_bits == _END:
                frames -= 1
                pen, frame_start = row_bytes, at
            elif low_bits != _CLEAR:
                pen += low_bits << 8
            elif at == frame_start + 2:
                canvas[:] = 0
            else:
                return -1
            continue

        length = low_bits + 1
        payload = length if kind == _LITERAL else int(kind == _FILL)
        if at + payload > code_end or pen + length > canvas_end:
            return -1
        if kind == _LITERAL:
            copy_span(canvas, pen, code, at, length)
        elif kind == _FILL:
            fill_span(canvas, pen, code[unsigned(at)], length)
        else:
            copy_span(canvas, pen, canvas, pen - row_bytes, length)
        at += payload
        pen += length
    return at


@kernel
def decode_stacks(
    code: Bytes, frame_counts: Array, row_bytes: int, stack: int, rows: Array, out: Bytes
) -> bool:
    """Decode each sample's stacks into `out` [batches, stacks, batch, frame_bytes * stack].

    `rows` count on from one batch to the next. Sample i's stack j is complete after
    frame_counts[i, j] more frames of code. Where that is fewer than `stack`, it shares frames with
    the stack before. Returns whether the code was well formed.
    """
    frame_bytes = out.shape[3] // stack
    canvas = new_canvas(frame_bytes, row_bytes)
    frame = canvas[row_bytes : row_bytes + frame_bytes]
    recent = np.zeros((stack, frame_bytes), np.uint8)
    oldest = at = 0
    for sample in range(rows.size):
        batch, row = divmod(rows[sample], out.shape[2])
        for which in range(out.shape[1]):
            count = frame_counts[sample, which]
            at = paint(code, at, count - stack, canvas, row_bytes)
            for _ in range(min(count, stack)):
                at = paint(code, at, 1, canvas, row_bytes)
                copy_bytes(frame, recent[oldest])
                oldest = (oldest + 1) % stack
            if at < 0:
                return False
            _interleave(recent, oldest, out[batch, which, row])
    finish_streams()
    return True


@kernel
def _interleave(ring: Bytes, oldest: int, out: Bytes) -> None:
    stack, size = ring.shape
    streamed = 0
    if stack == 4 and out.ctypes.data % SPAN_BYTES == 0:  # Atari's case.
        a, b = ring[oldest], ring[(oldest + 1) % 4]
        c, d = ring[(oldest + 2) % 4], ring[(oldest + 3) % 4]
        streamed = out.size // SPAN_BYTES * SPAN_BYTES // 4
        for i in range(0, streamed, SPAN_BYTES // 4):
            stream_interleaved(out, 4 * i, a, b, c, d, i)
    for age in range(stack):
        frame = ring[(oldest + age) % stack]
        for i in range(streamed, size):
            out[i * stack + age] = frame[i]
