import os
import shutil
import socket
import subprocess

import pytest
import redis
import torch
from hypothesis import settings

from tests.support import wait_until

# No deadline: a kernel's first call compiles it.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no CUDA device")


@pytest.fixture
def redis_url(tmp_path):
    if not shutil.which("redis-server"):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("redis-server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", "s3cret"]
    url = f"redis://:s3cret@127.0.0.1:{port}"

    def answers():
        try:
            return redis.Redis.from_url(url).ping()
        except redis.ConnectionError:
            return False

    with subprocess.Popen(["redis-server", *options], cwd=tmp_path, stdout=subprocess.DEVNULL) as p:
        try:
            wait_until(answers)
            yield url
        finally:
            p.terminate()
