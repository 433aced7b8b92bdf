"""Builds each role from the settings. The roles themselves know nothing of where they run."""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import torch

from apex_actors.actor import Actor
from apex_actors.catalog import make_games
from apex_actors.cutter import ChunkCutter
from apex_actors.evaluation import evaluation_games
from apex_actors.evaluator import Evaluator
from apex_actors.exploration import Exploration, LadderExploration
from apex_actors.games import Heartbeat, no_heartbeat
from apex_actors.own_exploration import OwnExploration
from apex_actors.stacks import FrameStacks
from apex_core import seeds
from apex_core.experience import codec
from apex_core.experience.frames import FrameLayout
from apex_core.experience.priorities import Prioritizer, absolute_error, checked
from apex_core.nn import noise
from apex_core.nn.policy import Policy
from apex_core.replay.client import ShardClient
from apex_core.replay.writer import ChunkWriter
from apex_core.seeds import Stream
from apex_core.system.executors import ImmediateExecutor
from apex_core.user import plugins
from apex_core.weights.due import DueSource
from apex_core.weights.store import WeightStore
from apex_dqn.device.trainers import make_buffer, make_trainer, noise_seed
from apex_dqn.preflight.placement import Placement, prefetch
from apex_dqn.run.schedule import evaluation_frames
from apex_dqn.runtime.demos import demo_shard
from apex_dqn.runtime.messages import Launch, LearnerStart
from apex_learner.feed import Feed
from apex_learner.learner import Learner
from apex_learner.limiter import RateLimiter
from apex_learner.milestones import Milestones
from apex_learner.pace import Pace
from apex_learner.publisher import Publisher
from apex_learner.sampler import annealed_beta

_INSERT_RETRY_S = 0.03
_SHORTEST_PUBLISH_PERIOD_S = 0.1


@dataclass(frozen=True)
class Assembly:
    launch: Launch
    placement: Placement
    shards: Sequence[ShardClient]
    weight_store: WeightStore
    heartbeat: Heartbeat = no_heartbeat
    open_games: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)  # To be closed.

    def actor(self, index: int) -> Actor:
        launch, config = self.launch, self.launch.config
        # Dealt like cards, so that every actor has rungs from all over the ladder.
        slots = range(index, config.env.games, self.placement.actors)
        games = make_games(config.env, len(slots), None, launch.spec.masked, self.heartbeat)
        self.open_games.callback(games.close)
        first_frames = games.reset(seeds.game_seeds(config.seed, launch.incarnation, slots))
        random = seeds.generator(config.seed, Stream.EXPLORATION, launch.incarnation, index)
        sending = self._executor(len(self.shards)), self._delay(_INSERT_RETRY_S)
        # To compile in a step would look like a stall.
        codec.encode(np.zeros((1, 1), np.uint8), launch.spec.observation.row_bytes)
        policy = self._policy()
        seed = noise_seed(config, launch.incarnation, index)
        noise.turn_on(policy.network, torch.Generator().manual_seed(seed))
        return Actor(
            games,
            FrameStacks(launch.spec, first_frames),
            policy,
            self._exploration(slots, random),
            ChunkCutter(
                launch.chunk_spec,
                config.actor.chunk_steps,
                config.returns,
                self._prioritizer(),
                first_frames,
                config.network.rescale_values,
            ),
            ChunkWriter(self.shards, index, launch.incarnation, *sending),
            self.weight_store,
            config.actor.sync_period_steps,
            self._executor(1),
        )

    def evaluator(self, due: DueSource) -> Evaluator:
        launch, config = self.launch, self.launch.config
        games = evaluation_games(launch.policy_info, config.eval.episodes, None, self.heartbeat)
        return Evaluator(
            self.open_games.enter_context(games),
            self._policy(),
            due,
            self.weight_store,
            functools.partial(seeds.generator, config.seed, Stream.EVALUATOR),
            math.inf if config.budget.until_score is None else config.budget.until_score,
        )

    def learner(self, start: LearnerStart) -> Learner:
        launch, config = self.launch, self.launch.config
        feed = self.feed()
        example = feed.buffers[0]
        trainer = make_trainer(config, launch.spec, example, launch.incarnation, start.policy)
        if start.state is not None:
            trainer.load(start.state)

        publisher = Publisher(
            trainer,
            self.weight_store,
            launch.policy_info,
            launch.incarnation,
            config.learner.publish_period_updates,
            self._delay(_SHORTEST_PUBLISH_PERIOD_S),
            math.inf if config.placement.inline else 1e6 * config.placement.broadcast_mb_per_s,
            self._executor(1),
        )
        pace = Pace(config.learner.max_updates_per_s)
        return Learner(feed, trainer, publisher, pace, self._milestones(publisher))

    def feed(self) -> Feed:
        launch, config = self.launch, self.launch.config
        buffers, batches = prefetch(config, config.placement.on_gpu), config.learner.fetch_batches
        ratio = config.replay.samples_per_insert
        # Room for the fetches under way and one more.
        slack = math.ceil((buffers + 1) * batches * config.learner.batch_size / (ratio or 1))
        shards, limiter = (
            self.shards,
            RateLimiter(ratio, config.replay.learning_starts_steps, slack),
        )
        demos = demo_shard(launch, self.heartbeat) if config.demos.path else None
        if demos and config.demos.offline:
            shards, limiter, demos = [demos], RateLimiter(None, 1, slack), None
        feed = Feed(
            shards,
            demos,
            limiter,
            FrameLayout(launch.spec),
            [make_buffer(config, launch.spec, batches) for _ in range(buffers)],
            config.returns,
            functools.partial(annealed_beta, config.replay.beta, config.replay.beta_anneal_updates),
            self._prioritizer(),
            self._executor(2 * buffers),
            self._executor(buffers * (len(shards) + 1)),
            seeds.generator(config.seed, Stream.SAMPLER, launch.incarnation),
        )
        feed.expect_writers(self.placement.actors)
        return feed

    def _policy(self) -> Policy:
        return Policy(self.launch.policy_info, self.launch.config.placement.precision).graphed()

    def _exploration(self, slots: range, random: np.random.Generator) -> Exploration:
        launch, actor = self.launch, self.launch.config.actor
        ladder = LadderExploration(actor, launch.config.env.games, slots, launch.steps, random)
        if not actor.exploration:
            return ladder
        return OwnExploration(actor.exploration, actor.exploration_args, ladder, launch.slot_states)

    def _milestones(self, publisher: Publisher) -> Milestones:
        launch, config, size = self.launch, self.launch.config, self.launch.spec.frames_per_step
        first = launch.next_evaluation_frames
        counts = itertools.chain([first], evaluation_frames(config, first)) if first else iter(())
        ratio, warm_up = config.replay.samples_per_insert, config.replay.learning_starts_steps
        if config.demos.offline:
            ratio, warm_up = ratio or 1, 0
        # An inline learner is told the exact count.
        frames_per_sample = size / ratio if ratio and not config.placement.inline else 0
        first_sample_frames = size * max(launch.steps, warm_up)
        return Milestones(counts, publisher.policy_file, first_sample_frames, frames_per_sample)

    def _prioritizer(self) -> Prioritizer:
        replay, path = self.launch.config.replay, self.launch.config.replay.priority_rule
        rule = checked(plugins.bind(path, replay.priority_args), path) if path else absolute_error
        return Prioritizer(rule, replay.max_share)

    def _executor(self, threads: int) -> Executor:
        inline = self.launch.config.placement.inline
        return ImmediateExecutor() if inline else ThreadPoolExecutor(threads)

    def _delay(self, seconds: float) -> float:
        """No clock may steer an inline run."""
        return 0 if self.launch.config.placement.inline else seconds
