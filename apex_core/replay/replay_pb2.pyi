from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ("chunk_spec", "capacity", "alpha", "seed", "incarnation", "allowance", "max_bytes", "shard_count")
    CHUNK_SPEC_FIELD_NUMBER: _ClassVar[int]
    CAPACITY_FIELD_NUMBER: _ClassVar[int]
    ALPHA_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    ALLOWANCE_FIELD_NUMBER: _ClassVar[int]
    MAX_BYTES_FIELD_NUMBER: _ClassVar[int]
    SHARD_COUNT_FIELD_NUMBER: _ClassVar[int]
    chunk_spec: str
    capacity: int
    alpha: float
    seed: int
    incarnation: int
    allowance: int
    max_bytes: int
    shard_count: int
    def __init__(self, chunk_spec: _Optional[str] = ..., capacity: _Optional[int] = ..., alpha: _Optional[float] = ..., seed: _Optional[int] = ..., incarnation: _Optional[int] = ..., allowance: _Optional[int] = ..., max_bytes: _Optional[int] = ..., shard_count: _Optional[int] = ...) -> None: ...

class Allowance(_message.Message):
    __slots__ = ("inserted", "incarnation")
    INSERTED_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    inserted: int
    incarnation: int
    def __init__(self, inserted: _Optional[int] = ..., incarnation: _Optional[int] = ...) -> None: ...

class Status(_message.Message):
    __slots__ = ("inserted", "size", "bytes", "mass", "stale_updates", "repeated_inserts", "evicted_for_bytes", "incarnation", "restored")
    INSERTED_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    MASS_FIELD_NUMBER: _ClassVar[int]
    STALE_UPDATES_FIELD_NUMBER: _ClassVar[int]
    REPEATED_INSERTS_FIELD_NUMBER: _ClassVar[int]
    EVICTED_FOR_BYTES_FIELD_NUMBER: _ClassVar[int]
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    RESTORED_FIELD_NUMBER: _ClassVar[int]
    inserted: int
    size: int
    bytes: int
    mass: float
    stale_updates: int
    repeated_inserts: int
    evicted_for_bytes: int
    incarnation: int
    restored: int
    def __init__(self, inserted: _Optional[int] = ..., size: _Optional[int] = ..., bytes: _Optional[int] = ..., mass: _Optional[float] = ..., stale_updates: _Optional[int] = ..., repeated_inserts: _Optional[int] = ..., evicted_for_bytes: _Optional[int] = ..., incarnation: _Optional[int] = ..., restored: _Optional[int] = ...) -> None: ...

class InsertRequest(_message.Message):
    __slots__ = ("writer", "writer_incarnation", "sequence", "chunks", "priorities", "draining")
    WRITER_FIELD_NUMBER: _ClassVar[int]
    WRITER_INCARNATION_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    DRAINING_FIELD_NUMBER: _ClassVar[int]
    writer: int
    writer_incarnation: int
    sequence: int
    chunks: bytes
    priorities: bytes
    draining: bool
    def __init__(self, writer: _Optional[int] = ..., writer_incarnation: _Optional[int] = ..., sequence: _Optional[int] = ..., chunks: _Optional[bytes] = ..., priorities: _Optional[bytes] = ..., draining: bool = ...) -> None: ...

class InsertReply(_message.Message):
    __slots__ = ("stored",)
    STORED_FIELD_NUMBER: _ClassVar[int]
    stored: bool
    def __init__(self, stored: bool = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("count", "allowance")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    ALLOWANCE_FIELD_NUMBER: _ClassVar[int]
    count: int
    allowance: Allowance
    def __init__(self, count: _Optional[int] = ..., allowance: _Optional[_Union[Allowance, _Mapping]] = ...) -> None: ...

class SampleReply(_message.Message):
    __slots__ = ("status", "counters", "probabilities", "windows", "frame_counts", "code", "memories")
    STATUS_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    WINDOWS_FIELD_NUMBER: _ClassVar[int]
    FRAME_COUNTS_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    MEMORIES_FIELD_NUMBER: _ClassVar[int]
    status: Status
    counters: bytes
    probabilities: bytes
    windows: bytes
    frame_counts: bytes
    code: bytes
    memories: bytes
    def __init__(self, status: _Optional[_Union[Status, _Mapping]] = ..., counters: _Optional[bytes] = ..., probabilities: _Optional[bytes] = ..., windows: _Optional[bytes] = ..., frame_counts: _Optional[bytes] = ..., code: _Optional[bytes] = ..., memories: _Optional[bytes] = ...) -> None: ...

class UpdateRequest(_message.Message):
    __slots__ = ("incarnation", "counters", "priorities")
    INCARNATION_FIELD_NUMBER: _ClassVar[int]
    COUNTERS_FIELD_NUMBER: _ClassVar[int]
    PRIORITIES_FIELD_NUMBER: _ClassVar[int]
    incarnation: int
    counters: bytes
    priorities: bytes
    def __init__(self, incarnation: _Optional[int] = ..., counters: _Optional[bytes] = ..., priorities: _Optional[bytes] = ...) -> None: ...

class SnapshotRequest(_message.Message):
    __slots__ = ("start", "stop")
    START_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    start: int
    stop: int
    def __init__(self, start: _Optional[int] = ..., stop: _Optional[int] = ...) -> None: ...

class SnapshotPage(_message.Message):
    __slots__ = ("chunks", "masses", "next")
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    MASSES_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    chunks: bytes
    masses: bytes
    next: int
    def __init__(self, chunks: _Optional[bytes] = ..., masses: _Optional[bytes] = ..., next: _Optional[int] = ...) -> None: ...
