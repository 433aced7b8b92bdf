"""The whole system, through the command."""

import subprocess
import time

from apex_dqn.config.presets import PRESETS
from benchmarks import peers
from benchmarks.figures import Figure, alternate, ratio
from benchmarks.rigs import APEX, steady_rate, training

# The work that Stable-Baselines3's DQN does.
NATURE_DQN = [
    "--preset=apex",
    "--samples-per-insert=8",
    "--set=env.games=16",
    "--set=actor.chunk_steps=32",
    "--set=network.dueling=off",
    "--set=returns.n_step=1",
    "--set=replay.alpha=0",
    "--set=learner.double=false",
    "--set=learner.loss=huber",
    "--set=learner.optimizer=adam",
    "--set=learner.batch_size=32",
    "--set=learner.fetch_batches=16",
    "--set=learner.publish_period_updates=100",
]


def _against(peer: str, at_least: float, repeats: int, *arguments: str) -> list[Figure]:
    def ours(precision: str) -> float:
        return steady_rate(
            "frames", 40, "pong", *arguments, f"--set=placement.precision={precision}"
        )

    bf16, theirs, fp32 = alternate(
        repeats,
        {
            "bf16, frames/s": lambda: ours("bf16"),
            f"{peer}, frames/s": lambda: peers.run(peer, "pong")["frames_per_s"],
            "fp32, frames/s": lambda: ours("fp32"),
        },
    )
    ratios = ratio(f"bf16 / {peer}", bf16, theirs, at_least), ratio(f"fp32 / {peer}", fp32, theirs)
    return [bf16, fp32, theirs, *ratios]


def apex(repeats: int) -> list[Figure]:
    return _against("rllib", 5, repeats, "--preset=apex", "--protocol=sticky", "--device=cpu")


def nature(repeats: int) -> list[Figure]:
    return _against("sb3", 3, repeats, *NATURE_DQN, "--device=cpu")


def start_up(repeats: int) -> list[Figure]:
    def first_frame() -> float:
        start = time.perf_counter()
        with training("pong", "--set=placement.metrics_period_s=0.1") as run:
            run.wait_for(lambda row: row["frames"])
            return time.perf_counter() - start

    def show_help() -> float:
        start = time.perf_counter()
        subprocess.run([*APEX, "--help"], check=True, capture_output=True)
        return time.perf_counter() - start

    first_frame()  # The first run after an install compiles the kernels.
    train, helped = alternate(
        repeats, {"to the first frame, s": first_frame, "--help, s": show_help}
    )
    train.at_most, helped.at_most = 10, 0.5
    return [train, helped]


def presets(repeats: int) -> list[Figure]:
    def rate(preset: str) -> float:
        few_games = ["--set=env.games=32"] if preset in ("apex", "strong") else []  # Quick to load.
        return steady_rate("frames", 20, "pong", f"--preset={preset}", "--device=cpu", *few_games)

    return alternate(repeats, {f"{name}, frames/s": lambda n=name: rate(n) for name in PRESETS})
