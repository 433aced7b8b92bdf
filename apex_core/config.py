"""Every setting of a run. The defaults are neutral: plain Ape-X, with every trick off.

A stored file that lacks a setting gets the default here. So a new setting's default is what runs
did before it existed, and stays that. New behaviour is turned on by a preset, or by `implied`.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from apex_core.experience.spec import SMALLEST_SCREEN, ObservationSpec
from apex_core.setting_types import (
    Arguments,
    BoolOrAuto,
    FloatOrAuto,
    FloatOrOff,
    Fraction,
    FractionOrOff,
    IndexOrAuto,
    IntOrAuto,
    IntOrOff,
    ScoreOrOff,
    TextOrOff,
    is_whole,
    whole_number,
    without_tuples,
)

MAX_EPISODE_FRAMES = 108_000  # Thirty minutes of Atari.
MAX_N_STEP = 256
MAX_STRETCH_STEPS = 256
MAX_CHUNK_STEPS = 1024
MAX_FETCH_SAMPLES = 2**16
MAX_GAMES_AT_ONCE = 1000  # In one evaluation during a run. Each has an instance of its own.
MAX_EPISODES = 100_000
MAX_THREADS = 1024
PICTURE_KINDS = "grid", "nature", "pooled", "impala", "transformer"
_OPTIMIZERS = "adam", "rmsprop", "sgd"

# Given the address "local", Ray would start a cluster of its own, open on every interface.
_LOCAL_IS_OFF = BeforeValidator(lambda value: None if value == "local" else value)
_ONE_OR_MANY = BeforeValidator(
    lambda value: tuple(map(str, value if isinstance(value, list | tuple) else [value]))
)


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    @field_validator("*", mode="before")
    @classmethod
    def _read_counts(cls, value: Any, info: ValidationInfo) -> Any:
        is_count = is_whole(cls.model_fields[info.field_name or ""].annotation)
        return whole_number(value) if is_count else value


class EnvConfig(Section):
    game: str = "pong"
    """An Atari game, or a Gymnasium task: its id, `module:Name` or `path/file.py:Name`."""
    args: Arguments = {}
    """Keyword arguments for a Gymnasium environment."""
    protocol: Literal["sticky", "noop", "gymnasium"] = "sticky"
    """`sticky`: actions repeat with probability 0.25. `noop`: up to 30 no-ops start a game.
    Gymnasium environments get `gymnasium`."""
    games: PositiveInt = 32
    """Games played at once, over all actors."""
    full_action_set: bool = False
    """All 18 Atari actions, and not only those that the game uses."""
    max_episode_frames: Annotated[int, Field(ge=1, lt=2**31)] = MAX_EPISODE_FRAMES
    """A training game is cut off here, and so is an evaluation of a Gymnasium task."""
    mode: IndexOrAuto = None
    """The variation of an Atari game, as ALE numbers them; `auto` is the game's first."""
    difficulty: IndexOrAuto = None
    """The position of the console's difficulty switches; `auto` is the game's first."""
    structured: bool = False
    """Find pictures of any layout, and keep the parts of a Dict or Tuple apart. Gymnasium tasks
    start at true."""
    without: Annotated[tuple[str, ...], _ONE_OR_MANY] = ()
    """Parts of a Dict or Tuple observation to leave out, such as `mission` or `sensors.gps`."""
    action_mask: BoolOrAuto = False
    """Choose only among the actions that `info["action_mask"]` allows. Gymnasium tasks start at
    `auto`, which does so if the first reset or step gives a mask."""

    @property
    def is_atari(self) -> bool:
        return self.protocol != "gymnasium"

    @property
    def is_standard(self) -> bool:
        """Whether it is the variation of its game that human scores are known for."""
        return not (self.mode or self.difficulty)


_ONE_KIND_OF_GAME = {"full_action_set": True, "mode": True, "difficulty": True, "without": False}


class ActorConfig(Section):
    epsilon_base: Fraction = 0.4
    """Game slot i of N explores with ε = base ^ (1 + exponent × i / (N − 1))."""
    epsilon_exponent: NonNegativeFloat = 7.0
    """See `epsilon_base`."""
    epsilon_anneal_steps: NonNegativeInt = 0
    """A floor under every slot's ε falls from 1 to 0 over this many steps of the run."""
    exploration: TextOrOff = None
    """`module:name` of an exploration scheme of your own, in place of ε-greedy; or `off`."""
    exploration_args: Arguments = {}
    """Its keyword arguments."""
    sync_period_steps: PositiveInt = 48
    """An actor looks for newer weights after this many steps of each of its games."""
    chunk_steps: Annotated[int, Field(ge=1, le=MAX_CHUNK_STEPS)] = 64
    """Transitions per chunk. Longer chunks store less overlap and reach replay later."""


class NetworkConfig(Section):
    kind: Literal[
        "auto", "table", "linear", "mlp", "grid", "nature", "pooled", "impala", "transformer"
    ] = "auto"
    """The torso; `auto` is `nature` for pictures, `grid` for those with a side under 36, and `mlp`
    for anything else."""
    normalize_inputs: bool = False
    """A built-in torso keeps a running mean and spread of its inputs, and divides them out.
    Gymnasium tasks start at true."""
    normalize_rewards: bool = False
    """Learn values in units of a typical reward. Gymnasium tasks, and Atari games whose rewards
    are not clipped, start at true."""
    channels: Annotated[tuple[PositiveInt, ...], Field(min_length=2, max_length=3)] = (32, 64, 64)
    """Widths of two or three convolutions, or Impala stages. A transformer takes the last."""
    first_kernel: Annotated[int, Field(ge=4, le=8)] = 8
    """Side of the filters of the first convolution of `nature` and `pooled`, whose stride is 4."""
    subtract_background: bool = False
    """Subtract the first batch's median image from all images, and scale them to unit spread."""
    hidden_units: PositiveInt = 512
    """Width of the hidden layer."""
    dueling: Literal["shared", "streams", "off"] = "shared"
    """Value and advantages read one `shared` hidden layer, or are `streams` with one each."""
    layer_norm: bool = False
    """Normalise the hidden layer."""
    motion_gain: PositiveFloat = 1.0
    """The first convolution sees what differs between stacked frames amplified by this."""
    head: Literal["scalar", "categorical", "quantile"] = "scalar"
    """A value for each action, or a distribution of returns: C51, or quantile regression."""
    atoms: Annotated[int, Field(ge=2, le=1024)] = 51
    """Points or quantiles in a distribution."""
    value_range: tuple[float, float] = (-10.0, 10.0)
    """The lowest and highest return of a `categorical` head. With `normalize_rewards` it is in
    those units, and starts at ±4 / (1 − γ)."""
    atom_spacing: Literal["even", "log"] = "even"
    """`log` puts that head's atoms close together near zero. It goes with `normalize_rewards`."""
    rescale_values: bool = False
    """Learn about the square root of each value, so that rewards need no clipping."""
    memory: Literal["off", "lstm"] = "off"
    """`lstm` puts a memory of `hidden_units` after the torso. It implies stretches."""
    noise_sigma: FloatOrOff = None
    """The first noise of noisy hidden and output layers, or `off` for plain ones."""
    torso: TextOrOff = None
    """`module:Class` of a torso of your own, or `off`."""
    torso_args: Arguments = {}
    """Its keyword arguments."""

    @property
    def features(self) -> int:
        """What a torso hands on."""
        return self.hidden_units if self.has_memory else self.head_features

    @property
    def head_features(self) -> int:
        return self.hidden_units * (2 if self.dueling == "streams" else 1)

    @property
    def has_memory(self) -> bool:
        return self.memory != "off"

    @property
    def memory_size(self) -> int:
        """Of a row of `Memory`: the last action and reward, and an LSTM's two states."""
        return (2 + 2 * self.hidden_units) * self.has_memory

    @property
    def outputs_per_action(self) -> int:
        return 1 if self.head == "scalar" else self.atoms

    def kind_for(self, observation: ObservationSpec) -> str:
        """`parts` gives each picture of a Dict or Tuple a torso of its own."""
        if observation.parts and observation.pictures and self.kind in ("auto", *PICTURE_KINDS):
            return "parts"
        if self.kind != "auto":
            return self.kind
        if not observation.is_image:
            return "mlp"
        return "nature" if min(observation.sides) >= SMALLEST_SCREEN else "grid"

    @model_validator(mode="after")
    def _is_one_network(self) -> Self:
        if self.value_range[0] >= self.value_range[1]:
            raise ValueError("value_range must run from low to high")
        if self.rescale_values and self.head == "categorical":
            raise ValueError("a categorical head takes atom_spacing = log, not rescale_values")
        if self.torso and self.kind != "auto":
            raise ValueError("give a kind or a torso of your own, not both")
        return self


class ReturnsConfig(Section):
    n_step: Annotated[int, Field(ge=1, le=MAX_N_STEP)] = 1
    """Rewards summed before bootstrapping. Giving it turns a preset's `trace` off."""
    trace: Literal["off", "peng", "watkins", "retrace"] = "off"
    """λ-returns: Peng's, those cut at exploratory actions, or Retrace. It implies stretches, and
    an `n_step` of 1."""
    trace_decay: Fraction = 0.8
    """Their λ."""
    gamma: Fraction = 0.99
    """Discount per step."""
    clip_rewards: bool = True
    """Clip rewards to ±1 for learning; scores stay raw. Gymnasium environments start at false."""
    life_loss_ends_return: bool = True
    """A lost life ends the return, though not the game."""


class ReplayConfig(Section):
    capacity: PositiveInt = 300_000
    """Transitions kept, over all shards."""
    learning_starts_steps: PositiveInt = 10_000
    """Transitions stored before the first update."""
    stretch_steps: Annotated[int, Field(ge=1, le=MAX_STRETCH_STEPS)] = 1
    """Consecutive steps that are drawn, and learned from, together."""
    stretch_stride: IntOrAuto = None
    """A stretch starts this often in a game; with `auto`, where the one before it ends."""
    burn_in_steps: Annotated[int, Field(ge=0, le=MAX_STRETCH_STEPS)] = 0
    """Steps before a stretch that only refresh the network's memory."""
    max_share: Fraction = 0.9
    """A stretch's priority is this much of its steps' largest, and the rest of their mean."""
    alpha: Fraction = 0.6
    """Priority exponent; 0 is uniform replay."""
    beta: Fraction = 0.4
    """Importance weight exponent."""
    beta_anneal_updates: IntOrOff = None
    """`beta` rises to 1 over this many updates, or `off`."""
    priority_rule: TextOrOff = None
    """`module:name` of a rule of your own, from errors to priorities; or `off`."""
    priority_args: Arguments = {}
    """Its keyword arguments."""
    samples_per_insert: FloatOrOff = 1.5
    """The ratio that the limiter holds, or `off`."""

    @property
    def stride(self) -> int:
        return self.stretch_stride or self.stretch_steps


class LearnerConfig(Section):
    batch_size: PositiveInt = 64
    """Steps that one update learns from: a whole number of stretches."""
    fetch_batches: PositiveInt = 16
    """Batches drawn from replay in one round trip."""
    loss: Literal["huber", "mse"] = "huber"
    """The penalty on a TD error; `mse` is half its square. A `categorical` head has none."""
    custom_loss: TextOrOff = None
    """`module:name` of a loss of your own, in place of `loss` and `double`; or `off`."""
    loss_args: Arguments = {}
    """Its keyword arguments."""
    double: bool = True
    """The online network picks the next action (Double DQN)."""
    munchausen_alpha: FractionOrOff = None
    """The weight of the log-policy in Munchausen targets, which replace `double`; or `off`."""
    munchausen_tau: PositiveFloat = 0.03
    """The temperature of that policy."""
    novelty_scale: FloatOrOff = None
    """The bonus for reaching a state of average novelty, or `off`."""
    optimizer: str = "adam"
    """`adam`, `rmsprop` (centred, with decay 0.95), `sgd`, or `module:Class` of any optimizer for
    torch, such as `torch.optim:AdamW`."""
    optimizer_args: Arguments = {}
    """That class's keyword arguments."""
    learning_rate: PositiveFloat = 5e-4
    """Step size at the first update."""
    conv_rates: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (1.0, 1.0, 1.0)
    """The step sizes of a torso's first, middle and last convolutions, as multiples of
    `learning_rate`."""
    decay_updates: IntOrOff = None
    """The step size falls linearly over this many updates, or `off`."""
    decay_to: Fraction = 0.1
    """The fraction of `learning_rate` that it falls to, and stays at."""
    optimizer_eps: PositiveFloat = 1e-5
    """Added outside Adam's square root, and inside RMSProp's."""
    max_gradient_norm: FloatOrOff = 10.0
    """Gradients are scaled down to this norm, or `off`."""
    target_period_updates: IntOrOff = 200
    """The target network is copied this often; with `off` there is none."""
    average_updates: IntOrOff = None
    """Actors and policy files get a moving average of the weights over this many updates, or
    with `off` the newest."""
    publish_period_updates: PositiveInt = 32
    """Weights are published this often."""
    max_updates_per_s: FloatOrOff = None
    """A cap on the learner's speed, for experiments with the limiter off; or `off`."""
    init_from: TextOrOff = None
    """A policy file or a run folder to take the first weights from, or `off`."""
    callback: TextOrOff = None
    """`module:name` of a callback of your own, which is given the networks and the optimizer; or
    `off`."""
    callback_args: Arguments = {}
    """Its keyword arguments."""
    callback_period_updates: PositiveInt = 1000
    """It is called this often."""

    @property
    def own_optimizer(self) -> str | None:
        return None if self.optimizer in _OPTIMIZERS else self.optimizer

    @field_validator("optimizer")
    @classmethod
    def _names_an_optimizer(cls, name: str) -> str:
        if name not in _OPTIMIZERS and ":" not in name:
            raise ValueError(f"it must be {', '.join(_OPTIMIZERS)} or module:Class")
        return name

    @field_validator("optimizer_args")
    @classmethod
    def _leaves_the_step_size(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if "lr" in arguments:
            raise ValueError("give the step size as learner.learning_rate, and not as lr")
        return arguments


class DemosConfig(Section):
    path: TextOrOff = None
    """A Minari data set to learn from, or `off`."""
    share: Annotated[float, Field(gt=0, lt=1)] = 0.25
    """Of each batch, in whole stretches."""
    margin: NonNegativeFloat = 0.8
    """The loss lifts a demonstrated action's value this far above the others'."""
    offline: bool = False
    """Learn from the data set alone, with no actors, and with a conservative penalty in place of
    the margin."""
    conservatism: NonNegativeFloat = 1.0
    """The weight of that penalty."""


class EvalConfig(Section):
    epsilon: Fraction = 0.001
    """Exploration while evaluating."""
    episodes: Annotated[int, Field(ge=1, le=MAX_GAMES_AT_ONCE)] = 5
    """Games in each evaluation during the run; three times as many to confirm `until_score`."""
    period_frames: IntOrAuto = None
    """The weights are evaluated each time this many frames have been played; `auto` is about 20
    times over the budget."""
    keep_policies: bool = False
    """Keep each policy that was evaluated, in the run's `policies` folder."""
    final_episodes: Annotated[int, Field(ge=1, le=MAX_EPISODES)] = 30
    """Games in the evaluation that ends a run."""


class BudgetConfig(Section):
    frames: IntOrOff = 6_000_000
    """Stop after this many frames, or `off`. An Atari step is 4 frames; any other is 1."""
    minutes: FloatOrOff = None
    """Stop after this much wall time, or `off`. Setting it lifts the preset's `frames`."""
    until_score: ScoreOrOff = None
    """Stop when an evaluation reaches this score, or `off`."""


class PlacementConfig(Section):
    actors: IntOrAuto = None
    """Actor processes; `auto` follows the CPUs, also as nodes join and leave."""
    cpus: IntOrAuto = None
    """The most CPUs that the counts of actors and threads are chosen for; `auto` is all."""
    shards: PositiveInt = 2
    """Replay shards to start."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the learner runs; `auto` takes CUDA if a probe shows that it works, unless inline."""
    cuda_graph: bool = True
    """On a GPU, replay each update as a CUDA graph, if a probe shows that it works."""
    gpu_share: Annotated[float, Field(ge=0.0001, le=1)] = 1.0
    """The part of a GPU that the learner reserves on a Ray cluster. Runs may share the rest."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the networks' torsos; `auto` takes bf16 where the hardware has it."""
    learner_threads: IntOrAuto = None
    """The learner's compute threads; `auto` follows the CPUs."""
    prefetch: IntOrAuto = None
    """Fetches from replay under way at once; `auto` is 6 on a GPU or over a network, else 2."""
    broadcast_mb_per_s: PositiveFloat = 250.0
    """Weights are published no faster than all nodes together can fetch them at this rate."""
    redis: TextOrOff = None
    """A Redis URL for the weights; with `off` they use Ray's object store."""
    ray: Annotated[TextOrOff, _LOCAL_IS_OFF] = None
    """The address of a Ray cluster; `off` starts a private one on loopback."""
    nodes: PositiveInt = 1
    """The run waits for this many nodes of that cluster, since shards are spread only once."""
    replay: tuple[str, ...] = ()
    """`HOST:PORT` of each running `apex replay-server` to use in place of starting shards."""
    inline: bool = False
    """Run every role in turn in this process, deterministically, with no Ray and no sockets."""
    evaluate: bool = True
    """Run the evaluator and the final evaluation."""
    wandb: TextOrOff = None
    """A Weights & Biases project to send the metrics to, or `off`."""
    metrics_period_s: PositiveFloat = 5.0
    """A row of metrics is written this often."""
    checkpoint_period_s: PositiveFloat = 180.0
    """Learner and replay are saved this often, and at every stop."""
    replay_memory_gb: FloatOrAuto = None
    """The most that all shards together may hold; `auto` is at most half of a machine's memory."""
    stall_timeout_s: PositiveFloat = 12.0
    """A role that takes this long over one step is replaced."""
    place_timeout_s: PositiveFloat = 60.0
    """How long Ray may take to give a role a process."""
    outage_timeout_s: PositiveFloat = 300.0
    """The run saves and fails after this long without the weight store, or without any shard."""
    replay_ca: TextOrOff = None
    """A PEM file of the authorities to trust for shards, which turns on TLS; or `off`."""
    replay_name: TextOrOff = None
    """The name on the shards' certificates; with `off`, each must have its own address."""
    replay_cert: TextOrOff = None
    """A PEM certificate for the shards that the run starts, or `off`."""
    replay_key: TextOrOff = None
    """Its key, in a PEM file, or `off`."""
    redis_ca: TextOrOff = None
    """A PEM file of further authorities to trust for a `rediss://` URL, or `off`."""

    @property
    def shard_count(self) -> int:
        return len(self.replay) or self.shards

    @property
    def on_gpu(self) -> bool:
        """A run replaces `auto` with what its probe has found, before it relies on this."""
        return self.device == "cuda"


class Config(Section):
    preset: str = "quick"
    """The preset that the other settings start from."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Seeds the network, the games and all sampling."""
    env: EnvConfig = EnvConfig()
    actor: ActorConfig = ActorConfig()
    network: NetworkConfig = NetworkConfig()
    returns: ReturnsConfig = ReturnsConfig()
    replay: ReplayConfig = ReplayConfig()
    learner: LearnerConfig = LearnerConfig()
    demos: DemosConfig = DemosConfig()
    eval: EvalConfig = EvalConfig()
    budget: BudgetConfig = BudgetConfig()
    placement: PlacementConfig = PlacementConfig()

    def placed(self, **changes: Any) -> Self:
        """A copy with these settings of `placement` changed."""
        return self.model_copy(update={"placement": self.placement.model_copy(update=changes)})

    def learning_settings(self) -> dict[str, Any]:
        """The settings that define the experiment, by dotted name. A resume may change none."""
        sections = self.model_dump(mode="json", exclude={"preset", "seed", "budget", "placement"})
        return {"seed": self.seed} | {
            f"{name}.{key}": without_tuples(value)
            for name, section in sections.items()
            for key, value in section.items()
        }

    @property
    def longest_chunk_steps(self) -> int:
        replay = self.replay
        whole_strides = self.actor.chunk_steps + -self.actor.chunk_steps % replay.stride
        window = replay.burn_in_steps + replay.stretch_steps + self.returns.n_step
        return whole_strides + window - replay.stride

    @property
    def recorded_stretches(self) -> int:
        """Those of a batch that come from `demos`."""
        stretches = self.learner.batch_size // self.replay.stretch_steps
        if self.demos.offline or not self.demos.path:
            return stretches * self.demos.offline
        return min(max(1, round(self.demos.share * stretches)), stretches - 1)

    def offline_steps(self, samples: int) -> int:
        """With no actors, a run counts the steps that they would have played meanwhile."""
        return int(samples / (self.replay.samples_per_insert or 1))

    @model_validator(mode="after")
    def _has_sound_demos(self) -> Self:
        if self.demos.offline and not self.demos.path:
            raise ValueError("--offline needs --demos, to learn from")
        if self.demos.offline and self.placement.actors:
            raise ValueError("--offline has no actors, so it takes no --actors")
        if self.demos.path and not self.recorded_stretches:
            raise ValueError("--demos needs a learner.batch_size of at least two stretches")
        return self

    @model_validator(mode="after")
    def _has_sound_stretches(self) -> Self:
        replay, returns, steps = self.replay, self.returns, self.replay.stretch_steps
        has_memory, has_trace = self.network.has_memory, returns.trace != "off"
        faults = {
            f"learner.batch_size ({self.learner.batch_size}) must be a multiple of "
            f"replay.stretch_steps ({steps})": self.learner.batch_size % steps,
            "replay.stretch_stride is more than replay.stretch_steps, so some steps would never "
            "be learned from": replay.stride > steps,
            "network.memory needs replay.stretch_steps of at least returns.n_step": has_memory
            and steps < returns.n_step,
            "returns.trace needs returns.n_step = 1": has_trace and returns.n_step > 1,
        }
        for fault in filter(faults.get, faults):
            raise ValueError(fault)
        return self

    @model_validator(mode="after")
    def _can_make_progress(self) -> Self:
        replay, placement = self.replay, self.placement
        if replay.learning_starts_steps > replay.capacity:
            raise ValueError(
                f"replay.learning_starts_steps ({replay.learning_starts_steps}) is more than "
                f"replay.capacity ({replay.capacity})"
            )
        if replay.capacity < placement.shard_count * self.longest_chunk_steps:
            raise ValueError(
                f"replay.capacity ({replay.capacity}) must give each of {placement.shard_count} "
                f"shards room for a chunk of {self.longest_chunk_steps} steps (actor.chunk_steps)"
            )
        if self.learner.batch_size * self.learner.fetch_batches > MAX_FETCH_SAMPLES:
            raise ValueError(
                f"learner.batch_size × learner.fetch_batches is more than {MAX_FETCH_SAMPLES}"
            )
        if (placement.learner_threads or 1) > MAX_THREADS:
            raise ValueError(f"placement.learner_threads is more than {MAX_THREADS}")
        if (placement.actors or 1) > self.env.games:
            raise ValueError(
                f"{placement.actors} actors cannot share {self.env.games} games; raise env.games"
            )
        for name, arguments, part in (
            ("env.args", self.env.args, not self.env.is_atari),
            ("actor.exploration_args", self.actor.exploration_args, self.actor.exploration),
            ("network.torso_args", self.network.torso_args, self.network.torso),
            ("replay.priority_args", replay.priority_args, replay.priority_rule),
            ("learner.loss_args", self.learner.loss_args, self.learner.custom_loss),
            ("learner.optimizer_args", self.learner.optimizer_args, self.learner.own_optimizer),
            ("learner.callback_args", self.learner.callback_args, self.learner.callback),
        ):
            if arguments and not part:
                raise ValueError(f"{name} is for a part of your own, and none is named")
        for key, is_for_atari in _ONE_KIND_OF_GAME.items():
            is_changed = getattr(self.env, key) != EnvConfig.model_fields[key].default
            if is_changed and is_for_atari != self.env.is_atari:
                kind = "Atari games" if is_for_atari else "Gymnasium tasks"
                raise ValueError(f"env.{key} is for {kind}")
        if self.budget.until_score is not None and not placement.evaluate:
            raise ValueError("--until-score needs the evaluator, which --no-eval turns off")
        if placement.inline and (placement.redis or placement.ray or placement.replay):
            raise ValueError("--inline opens no sockets, so it takes no --redis, --ray or --replay")
        if not placement.replay and bool(placement.replay_ca) != bool(placement.replay_cert):
            raise ValueError("TLS needs both placement.replay_ca and placement.replay_cert")
        if (placement.replay_cert or placement.replay_name) and not placement.replay_ca:
            raise ValueError("TLS needs placement.replay_ca")
        if placement.redis_ca and not (placement.redis or "").startswith("rediss://"):
            raise ValueError("placement.redis_ca needs a --redis URL that starts with rediss://")
        if len(set(placement.replay)) < len(placement.replay):
            raise ValueError("--replay names the same server twice")
        return self
