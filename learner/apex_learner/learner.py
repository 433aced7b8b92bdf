"""The learner's loop (Horgan et al. 2018, algorithm 2)."""

from dataclasses import dataclass

import numpy as np
import torch

from apex_core.arrays import Array
from apex_learner.feed import Feed
from apex_learner.publisher import Publisher
from apex_learner.trainer import Download, Trainer


@dataclass
class Learner:
    feed: Feed
    trainer: Trainer
    publisher: Publisher

    frames: int = 0  # The run's count, which only labels the published weights.
    loss: float | None = None  # Means over the last fetch.
    q_value: float | None = None

    def step(self) -> bool:
        """Learn from one fetch of batches. Returns False if the limiter says to wait."""
        self.publisher.publish_if_due(self.frames)
        fetch = self.feed.take()
        if fetch is None:
            return False

        outputs = []
        for batch in self.trainer.upload(fetch.batches):
            outputs.append(self.trainer.update(batch))
            self.publisher.publish_if_due(self.frames)

        download = self.trainer.download({"outputs": torch.stack(outputs, dim=1)})
        self.feed.give_back(fetch, lambda: self._errors(download))
        return True

    def _errors(self, download: Download) -> Array:
        losses, errors, values = download()["outputs"].numpy()
        self.loss, self.q_value = float(losses.mean()), float(values.mean())
        return np.asarray(errors)
