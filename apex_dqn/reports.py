"""Collects from each role what the launcher wants to know."""

import torch

from apex_actors.actor import Actor
from apex_actors.evaluator import Evaluator
from apex_core import scalars
from apex_dqn.cluster import ActorReport, EvaluatorReport, LearnerReport, SavedLearner
from apex_learner.learner import Learner


def from_actor(actor: Actor) -> ActorReport:
    episodes, actor.episodes = actor.episodes, []
    steps, actor.reported_steps = actor.steps - actor.reported_steps, actor.steps
    return ActorReport(
        steps, episodes, actor.version.update if actor.steps else None, scalars.collect()
    )


def from_evaluator(evaluator: Evaluator) -> EvaluatorReport:
    results, evaluator.results = evaluator.results, []
    return EvaluatorReport(results, scalars.collect())


def from_learner(learner: Learner, waited_for_actors_s: float) -> LearnerReport:
    return LearnerReport(
        learner.publisher.incarnation,
        learner.first_update,
        learner.trainer.updates,
        learner.loss,
        learner.q_value,
        learner.feed.limiter.warming_up,
        waited_for_actors_s,
        learner.feed.waited_s,
        learner.publisher.failure,
        scalars.collect(),
    )


def save(learner: Learner, frames: int) -> SavedLearner:
    return SavedLearner(learner.trainer.save(), learner.publisher.policy_file(frames))


def describe_device(learner: Learner) -> str:
    network = learner.trainer.online
    on_gpu = next(network.parameters()).is_cuda
    device = f"cuda ({torch.cuda.get_device_name()})" if on_gpu else "cpu"
    return f"{device}, {'bf16' if network.bf16 else 'fp32'}"
