"""Memory levels off, whatever is paused."""

import signal
import time

import numpy as np
import psutil
import pytest

from apex_core.experience import chunks
from apex_core.experience.chunks import PLAYED, ChunkSpec
from apex_core.experience.spec import ObservationSpec
from apex_core.replay.client import ShardClient
from apex_core.replay.transport import GrpcTransport
from apex_core.weights.store import Version
from tests.processes import apex, apex_train, private_bytes, roles_of, wait_for
from tests.support import wait_until


def stands_still(launcher, folder):
    first = wait_for(launcher, folder, lambda row: True)
    later = wait_for(launcher, folder, lambda row: row["wall_s"] > first["wall_s"] + 2)
    return later["steps"] == first["steps"]


@pytest.mark.ray
def test_an_actor_has_one_thread_and_nothing_grows_while_a_role_is_paused(tmp_path):
    arguments = "--actors=1", "--no-eval", "--frames=off", "--samples-per-insert=0.02"
    settings = "--set=placement.stall_timeout_s=600", "--set=replay.capacity=600"
    settings += ("--set=replay.priority_rule=tests.toy_parts:noting_threads",)
    settings += (f"--set=replay.priority_args.log={tmp_path}/.threads",)
    with apex_train("krull", tmp_path, *arguments, *settings) as launcher:
        roles = roles_of(wait_for(launcher, tmp_path, lambda row: row["steps"] > 10 * 600))
        processes = {name: psutil.Process(role["pid"]) for name, role in roles.items()}
        processes["launcher"] = psutil.Process(launcher.pid)
        before = {name: private_bytes(process) for name, process in processes.items()}
        for paused in (("learner", 0), ("shard", 0)):
            processes[paused].send_signal(signal.SIGSTOP)
            time.sleep(9)
            if paused == ("learner", 0):  # A slow actor takes longer to use up its allowance.
                wait_until(lambda: stands_still(launcher, tmp_path), 60)
            row = wait_for(launcher, tmp_path, lambda row: True)
            processes[paused].send_signal(signal.SIGCONT)
        row = wait_for(launcher, tmp_path, lambda now: now["steps"] > row["steps"] + 10 * 600)
        assert (row["restarts"], row["shards_serving"]) == (0, 2)
        for name, process in processes.items():
            assert private_bytes(process) - before[name] < 30e6, name
    assert (tmp_path / f".threads{roles['actor', 0]['pid']}").read_text() == "{1}"


@pytest.mark.slow
def test_a_snapshot_adds_under_a_tenth_to_a_shards_memory():
    spec = ChunkSpec(observation=ObservationSpec(dtype="uint8", shape=(100, 100)), n_step=1)
    film = np.random.default_rng(0).integers(256, size=(51, 100, 100), dtype=np.uint8)
    steps = np.array([(0, PLAYED, 0)] * 50, spec.step_dtype)
    chunk = chunks.pack(spec, film, steps, np.ones(50), Version(1, 0))
    with apex("replay-server", "--listen=127.0.0.1:0") as server:
        address, process = server.stdout.readline().split()[-1], psutil.Process(server.pid)
        shard = ShardClient(GrpcTransport(address, "t0ken", "run"), spec)
        shard.configure(20_000, 1, 0, 1, None)
        for sequence in range(500):
            shard.insert(chunk, 0, 1, sequence)
        before = private_bytes(process)
        during = [private_bytes(process) for _ in shard.snapshot()]
    assert len(during) > 100
    assert max(during) < 1.1 * before
