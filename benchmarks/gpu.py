"""The GPU tests, and then every GPU figure: `python -m benchmarks.gpu`."""

import subprocess
import sys
from pathlib import Path

import torch

from apex_core.nn.batch import Batch
from apex_core.nn.losses import QLearningLoss, half_square
from apex_core.nn.networks import QNetwork
from apex_core.nn.targets import double_q
from apex_core.system.allocator import keep_freed_memory
from apex_dqn.runtime.messages import LearnerStart
from apex_learner.trainer import Trainer
from benchmarks import learning
from benchmarks.figures import Figure, alternate, rate, ratio, report
from benchmarks.rigs import Recording, apex_launch, serve, steady_rate


def learner_alone() -> list[Figure]:
    torch.set_num_threads(1)
    launch = apex_launch("pong", {"placement.device": "cuda"})
    config = launch.config
    with serve(launch, config.placement.shards) as served:
        Recording.of(launch, games=8, steps_each=1000).fill(served.shards, config.replay.capacity)
        learner = served.assembly().learner(LearnerStart())
        batch_size = launch.config.learner.batch_size
        (fed,) = alternate(
            1, {"fed by shards, samples/s": lambda: rate(lambda: batch_size * learner.step(), 30)}
        )
        learner.feed.executor.shutdown()

    batch = Batch._make(tensor[0].cuda() for tensor in learner.feed.buffers[0])
    network = QNetwork(launch.spec, config.network).cuda()
    plain = Trainer(network, QLearningLoss(half_square, double_q), config.learner)

    def in_memory(trainer: Trainer) -> float:
        def work() -> int:
            outputs = [trainer.update(batch) for _ in range(20)]
            torch.cuda.synchronize()
            return sum(output.shape[1] for output in outputs)

        return rate(work, 3)

    graph, eager = alternate(
        1,
        {
            "graph on a batch in memory, samples/s": lambda: in_memory(learner.trainer),
            "eager fp32 on a batch in memory, samples/s": lambda: in_memory(plain),
        },
    )
    fed.at_least = 300_000
    return [fed, graph, eager, ratio("fed / eager fp32", fed, eager, 3)]


def main() -> None:
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/learner"]
    if not torch.cuda.is_available():
        sys.exit("there is no CUDA device")
    failed = subprocess.run(tests, cwd=Path(__file__).parents[1]).returncode
    keep_freed_memory()
    report("gpu_learner", learner_alone())
    frames = steady_rate("frames", 20, "pong", "--preset=apex", "--device=cuda")
    report("gpu_system", [Figure("apex preset, frames/s", [frames], at_least=110_000)])
    report("gpu_pong", learning.pong_to_18(1, at_most_minutes=2, give_up_minutes=3))
    sys.exit(failed)


if __name__ == "__main__":
    main()
