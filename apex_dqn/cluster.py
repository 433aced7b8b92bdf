"""What the launcher and the roles say to each other, wherever the roles run."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from apex_actors.episodes import Episode, Evaluated
from apex_core.chunks import ChunkSpec
from apex_core.config import Config
from apex_core.policy_file import PolicyInfo
from apex_core.replay.client import ShardClient
from apex_core.spec import GameSpec
from apex_core.weights import WeightStore
from apex_dqn.placement import Placement


@dataclass(frozen=True)
class Launch:
    """One start of a run's roles."""

    config: Config
    spec: GameSpec
    run_id: str
    incarnation: int
    steps: int  # Played before this start.
    token: str = field(repr=False)

    @property
    def chunk_spec(self) -> ChunkSpec:
        return ChunkSpec(observation=self.spec.observation, n_step=self.config.returns.n_step)

    @property
    def policy_info(self) -> PolicyInfo:
        config = self.config
        return PolicyInfo(
            env=config.env, spec=self.spec, network=config.network, eval_epsilon=config.eval.epsilon
        )


class LearnerStart(NamedTuple):
    """A checkpoint's learner file, or else a policy file to take weights from, or neither."""

    state: bytes | None = None
    policy: bytes | None = None


class Orders(NamedTuple):
    frames: int
    steps_left: float  # For all actors together.
    evaluate_now: bool  # Lifts the evaluator's limit on CPU time.


class ActorReport(NamedTuple):
    actor: int
    steps: int  # Since this start.
    episodes: list[Episode]
    weights_update: int


class LearnerReport(NamedTuple):
    updates: int
    loss: float | None
    q_value: float | None
    warming_up: bool
    waited_for_actors_s: float  # Both since this start.
    waited_for_replay_s: float


class EvaluatorReport(NamedTuple):
    results: list[Evaluated]


Report = ActorReport | LearnerReport | EvaluatorReport


class Role(NamedTuple):
    role: str
    index: int  # type: ignore[assignment]
    host: str
    pid: int | None  # Unknown for a replay server that the user started.
    restarts: int = 0


class Cluster(Protocol):
    """The roles work only when told to, and a little at a time."""

    placement: Placement
    shards: list[ShardClient]
    weight_store: WeightStore
    roles: list[Role]

    def start_roles(self, learner: LearnerStart) -> str:
        """Returns a description of the learner's device."""

    def advance(self, orders: Orders) -> list[Report]:
        """Keep every role busy. Returns within about a second."""

    def pause(self) -> list[Report]:
        """Wait for the actors and the learner to finish the work that they were given."""

    def save_learner(self, frames: int) -> tuple[bytes, bytes]:
        """The learner's file for a checkpoint, and its policy file."""
