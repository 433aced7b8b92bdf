"""A run's two policy files: the newest, and the one that the evaluator scored highest."""

import contextlib
import math
import statistics

from apex_actors.episodes import Evaluated
from apex_core.errors import UsageError
from apex_core.system.executors import within
from apex_core.system.files import write_whole
from apex_core.weights import policy_file
from apex_core.weights.store import NO_VERSION, WeightStore
from apex_dqn.run.folder import RunFolder

_FETCH_S = 10  # A store in a Ray that has frozen never answers.


class Policies:
    def __init__(self, folder: RunFolder, store: WeightStore) -> None:
        self._newest, self._best = folder.policy, folder.best_policy
        self._store = store
        self._version = NO_VERSION
        # The file has its own score, since it may be newer than the checkpoint that is resumed.
        self._best_score = -math.inf
        with contextlib.suppress(UsageError):
            score = policy_file.read_info(self._best).score
            self._best_score = -math.inf if score is None else score

    def save(self, policy: bytes) -> None:
        write_whole(self._newest, policy)

    def save_published(self) -> None:
        if weights := within(_FETCH_S, lambda: self._store.fetch_newer(self._version)):
            self._version = weights.version
            self.save(weights.policy)

    def keep_if_best(self, evaluated: Evaluated) -> None:
        score = statistics.fmean(episode.score for episode in evaluated.episodes)
        if score > self._best_score:
            self._best_score = score
            write_whole(self._best, policy_file.with_score(evaluated.policy, score))
