"""A replay snapshot file: a line that gives the format, and then one shard's pages, oldest first.

Each page is a `SnapshotPage` message, after its size in bytes and in transitions.
"""

import contextlib
import itertools
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

from apex_core.errors import RunError
from apex_core.replay.protocol import MAX_REQUEST_BYTES
from apex_core.replay.replay_pb2 import SnapshotPage

_FIRST_LINE = b"apex-dqn replay, format 1\n"
_SIZES = struct.Struct("<II")
_MASS_BYTES = 8


class _Entry(NamedTuple):
    file: BinaryIO
    offset: int
    size: int
    transitions: int

    def read(self) -> SnapshotPage:
        try:
            return SnapshotPage.FromString(os.pread(self.file.fileno(), self.size, self.offset))
        except DecodeError:
            raise RunError(f"{self.file.name} is damaged") from None


def encode(pages: Iterable[SnapshotPage]) -> Iterator[bytes]:
    yield _FIRST_LINE
    for page in pages:
        data = page.SerializeToString()
        yield _SIZES.pack(len(data), len(page.masses) // _MASS_BYTES)
        yield data


def deal(paths: Sequence[Path], shard: int, shards: int) -> Iterator[SnapshotPage]:
    """One shard's pages: those of its own file, or an even share if the count has changed."""
    if len(paths) == shards:
        paths, shard, shards = [paths[shard]], 0, 1
    with contextlib.ExitStack() as stack:
        tables = [_entries(stack.enter_context(path.open("rb"))) for path in paths]
        dealt = [0] * shards
        for entry in filter(None, itertools.chain.from_iterable(itertools.zip_longest(*tables))):
            emptiest = dealt.index(min(dealt))
            dealt[emptiest] += entry.transitions
            if emptiest == shard:
                yield entry.read()


def _entries(file: BinaryIO) -> Iterator[_Entry]:
    end = os.fstat(file.fileno()).st_size
    if file.read(len(_FIRST_LINE)) != _FIRST_LINE:
        raise RunError(f"{file.name} is not a replay snapshot of format 1")
    while head := file.read(_SIZES.size):
        size, transitions = _SIZES.unpack(head.ljust(_SIZES.size, b"\xff"))
        if len(head) < _SIZES.size or size > min(MAX_REQUEST_BYTES, end - file.tell()):
            raise RunError(f"{file.name} is damaged")
        yield _Entry(file, file.tell(), size, transitions)
        file.seek(size, os.SEEK_CUR)
