"""No bytes from a socket or a file may steer a kernel outside its arrays.

The last test runs the others again with Numba's bounds checks on, in a process of its own.
FUZZ_EXAMPLES=100000 makes a long run of it.
"""

import contextlib
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from hypothesis import given, settings
from hypothesis import strategies as st

from apex_core.errors import RunError
from apex_core.experience import chunks, codec
from apex_core.experience.chunks import PLAYED, ChunkSpec
from apex_core.experience.spec import ObservationSpec
from apex_core.replay import replay_pb2 as pb
from apex_core.replay.protocol import METHODS, ReplayError
from apex_core.weights.store import Version
from apex_dqn.run import snapshots
from tests.processes import output_of, python
from tests.support import local_shard, sample

SPEC = ChunkSpec(
    observation=ObservationSpec(dtype="uint8", shape=(9, 11), stack=4),
    n_step=3,
    stretch_steps=2,
    stride=2,
    burn_in=1,
    memory_size=2,
)
fuzz = settings(max_examples=int(os.environ.get("FUZZ_EXAMPLES", 300)))


def film_chunk():
    film = np.random.default_rng(0).integers(2, size=(16, 9, 1), dtype=np.uint8).repeat(11, 2)
    film[:, 4] = np.arange(16 * 11).reshape(16, 11)
    steps = np.zeros(12, SPEC.step_dtype)
    steps["flags"] = PLAYED
    return chunks.pack(SPEC, film, steps, np.ones(10), Version(1, 0), np.ones((5, 2), np.float32))


def stocked_shard():
    shard = local_shard(SPEC, capacity=25, max_bytes=2**23)
    for sequence in range(3):
        shard.insert(film_chunk(), 0, 1, sequence)
    return shard


def mutate(data, original):
    """Overwrites, cuts and splices, with the values that sizes and counts go wrong at."""
    result = bytearray(original)
    extremes = st.sampled_from([b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\0\xfe", b"\0\xff"])
    for _ in range(data.draw(st.integers(1, 3))):
        at, junk = (
            data.draw(st.integers(0, len(result))),
            data.draw(extremes | st.binary(max_size=6)),
        )
        replaced = data.draw(st.sampled_from([len(junk)] * 5 + [0, 4, len(result)]))
        result[at : at + replaced] = junk
    return bytes(result)


def contents(shard):
    return shard.stats(), list(shard.snapshot())


def assert_sound(shard):
    if shard.stats().mass:
        drawn, *_ = sample(shard, 40)
        assert np.isfinite(drawn.windows["reward"]).all()
        assert (drawn.probabilities > 0).all()


def requests(shard):
    chunk, (page, *_) = film_chunk(), shard.snapshot()
    ones = np.ones(2, np.float32).tobytes()
    return {
        "Insert": pb.InsertRequest(
            sequence=9, chunks=2 * chunk.data, priorities=2 * chunk.priorities.tobytes()
        ),
        "Restore": page,
        "Sample": pb.SampleRequest(count=300, allowance=pb.Allowance(inserted=9, incarnation=1)),
        "Update": pb.UpdateRequest(
            incarnation=1, counters=np.array([11, 29]).tobytes(), priorities=ones
        ),
        "Snapshot": pb.SnapshotRequest(start=20, stop=30),
        "Allow": pb.Allowance(inserted=500, incarnation=1),
        "Configure": pb.ConfigureRequest(
            chunk_spec=SPEC.model_dump_json(), capacity=25, alpha=0.5, max_bytes=2**23
        ),
    }


@fuzz
@given(st.data())
def test_the_service_refuses_a_request_whole_or_stays_sound(data):
    shard = stocked_shard()
    valid, before = requests(shard), contents(shard)
    method = data.draw(st.sampled_from(["Insert"] * 5 + list(valid)))
    try:
        shard._call(
            method, METHODS[method][0].FromString(mutate(data, valid[method].SerializeToString()))
        )
    except (ReplayError, DecodeError):
        assert contents(shard) == before
    assert_sound(shard)


@fuzz
@given(st.data())
def test_the_decoder_survives_whatever_a_shard_sends(data):
    drawn, memory = stocked_shard().sample(3), np.full((SPEC.stacks, 5, 99 * 4), 7, np.uint8)
    code = np.frombuffer(mutate(data, drawn.code.tobytes()), np.uint8)
    counts = drawn.frame_counts.copy()
    counts[data.draw(st.integers(0, 2))] = data.draw(st.sampled_from([0, 1, 4, 9, 2**16 - 1]))
    counts.flags.writeable = False
    codec.decode_stacks(code, counts, SPEC.observation.row_bytes, 4, np.arange(1, 4), memory[None])
    assert (memory[:, [0, 4]] == 7).all()


@pytest.mark.slow
@fuzz
@given(st.data())
def test_a_damaged_snapshot_is_refused_or_is_safe_to_sample(data):
    shard, whole = local_shard(SPEC, capacity=25, max_bytes=2**23), stocked_shard().snapshot()
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(RunError, ReplayError):
        (path := Path(folder, "file")).write_bytes(mutate(data, b"".join(snapshots.encode(whole))))
        for page in snapshots.deal([path], 0, data.draw(st.integers(1, 2))):
            shard.restore(page)
    assert_sound(shard)


@pytest.mark.slow
@pytest.mark.timeout(0 if "FUZZ_EXAMPLES" in os.environ else 240)
def test_all_of_them_again_with_bounds_checks(tmp_path):
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    again = python("-m", "pytest", __file__, "-k", "not again", environment=checked)
    assert "3 passed" in output_of(again)
