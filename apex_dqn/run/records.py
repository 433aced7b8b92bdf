"""The records that grow as a run goes on: metrics, episodes and their TensorBoard curves."""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.event_file_writer import EventFileWriter

from apex_core.system.files import writing
from apex_dqn.run.folder import RunFolder

Row = dict[str, Any]

_NOT_CURVES = {"frames", "steps", "score", "score_frames", "progress", "seconds_left"}


class Records:
    """Opens the records as they were at a checkpoint, so that no stretch appears twice."""

    def __init__(self, folder: RunFolder, sizes: Mapping[str, int], frames: int) -> None:
        self._folder = folder
        self._files = {path: path.open("ab") for path in (folder.metrics, folder.episodes)}
        for path, file in self._files.items():
            file.truncate(min(sizes.get(path.name, 0), file.tell()))
            file.seek(0, os.SEEK_END)
        self._curves = EventFileWriter(str(folder.tensorboard), flush_secs=10)
        # This tells TensorBoard to drop what it has from that step on.
        restart = SessionLog(status=SessionLog.START)
        self._curves.add_event(Event(step=frames + 1, session_log=restart))
        self._plotted_score_frames = None

    def add_episodes(self, rows: Iterable[Row]) -> None:
        self._append(self._folder.episodes, rows)

    def add_metrics(self, row: Row) -> None:
        self._append(self._folder.metrics, [row])
        self._plot(row["frames"], {name: row[name] for name in row if name not in _NOT_CURVES})
        if row["score_frames"] != self._plotted_score_frames:
            self._plotted_score_frames = row["score_frames"]
            self._plot(row["score_frames"], {"score": row["score"]})

    def sizes(self) -> dict[str, int]:
        for path, file in self._files.items():
            with writing(path):
                os.fsync(file.fileno())
        return {path.name: file.tell() for path, file in self._files.items()}

    def close(self) -> None:
        for file in (self._curves, *self._files.values()):
            with contextlib.suppress(OSError):  # A full disk has been reported already.
                file.close()

    def _append(self, path: Path, rows: Iterable[Row]) -> None:
        with writing(path):
            self._files[path].write("".join(json.dumps(row) + "\n" for row in rows).encode())
            self._files[path].flush()

    def _plot(self, frames: int, row: Row) -> None:
        numbers = {name: value for name, value in row.items() if isinstance(value, int | float)}
        values = [Summary.Value(tag=name, simple_value=value) for name, value in numbers.items()]
        event = Event(wall_time=time.time(), step=frames, summary=Summary(value=values))
        with writing(self._folder.tensorboard):
            self._curves.add_event(event)
