"""A checkpoint is a folder, and counts once its manifest has been renamed into place."""

import hashlib
import itertools
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from apex_core.errors import RunError
from apex_core.replay.client import ShardClient
from apex_core.replay.replay_pb2 import SnapshotPage
from apex_dqn.progress import Row
from apex_dqn.run_folder import write_whole

_MANIFEST = "manifest.json"
_LEARNER = "learner.safetensors"
_KEPT = 2

_log = logging.getLogger(__name__)


class Manifest(BaseModel):
    format: Literal[1] = 1
    metrics: Row
    record_sizes: dict[str, int]  # A resume cuts off what was recorded after this checkpoint.
    sha256: dict[str, str]  # Of every file, by name.


class Checkpoint(NamedTuple):
    path: Path
    manifest: Manifest

    def learner_state(self) -> bytes:
        return (self.path / _LEARNER).read_bytes()

    def restore_replay(self, shards: Sequence[ShardClient]) -> None:
        """Deal the pages out, oldest first. With as many shards as before, each gets its own."""
        files = [_read_pages(self.path / name) for name in self.manifest.sha256 if name != _LEARNER]
        pages = itertools.chain.from_iterable(itertools.zip_longest(*files))
        for shard, page in zip(itertools.cycle(shards), pages):
            if page is not None:
                shard.restore(page)


def save(
    root: Path,
    learner_state: bytes,
    shards: Sequence[ShardClient],
    metrics: Row,
    record_sizes: dict[str, int],
) -> None:
    older = _folders(root)
    path = root / f"{int(older[-1].name) + 1 if older else 1:06d}"
    path.mkdir(parents=True)
    contents: dict[str, Iterable[bytes]] = {_LEARNER: [learner_state]}
    contents |= {f"shard-{i}.replay": _framed(shard.snapshot()) for i, shard in enumerate(shards)}
    digests = {name: _write(path / name, parts) for name, parts in contents.items()}
    manifest = Manifest(metrics=metrics, record_sizes=record_sizes, sha256=digests)
    write_whole(path / _MANIFEST, manifest.model_dump_json(indent=2).encode())

    kept = [folder for folder in [*older, path] if (folder / _MANIFEST).exists()][-_KEPT:]
    for folder in set(older) - set(kept):
        (folder / _MANIFEST).unlink(missing_ok=True)
        shutil.rmtree(folder)


def newest(root: Path) -> Checkpoint | None:
    """The newest whole checkpoint. Raises RunError if there are only damaged ones."""
    damaged = None
    for path in reversed(_folders(root)):
        if not (path / _MANIFEST).exists():
            continue
        damaged = path / _MANIFEST
        try:
            manifest = Manifest.model_validate_json(damaged.read_bytes())
            files = manifest.sha256.items()
            damaged = next(
                (path / name for name, sha in files if _sha256(path / name) != sha), None
            )
        except ValidationError:
            pass
        if damaged is None:
            return Checkpoint(path, manifest)
        _log.warning("%s is missing or damaged", damaged)
    if damaged:
        raise RunError(f"there is no whole checkpoint to resume: {damaged} is missing or damaged")
    return None


def _folders(root: Path) -> list[Path]:
    return sorted(root.glob("[0-9]" * 6))


def _sha256(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write(path: Path, parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for part in parts:
            file.write(part)
            digest.update(part)
        file.flush()
        os.fsync(file.fileno())
    return digest.hexdigest()


def _framed(pages: Iterable[SnapshotPage]) -> Iterator[bytes]:
    for page in pages:
        data = page.SerializeToString()
        yield len(data).to_bytes(8, "little")
        yield data


def _read_pages(path: Path) -> Iterator[SnapshotPage]:
    with path.open("rb") as file:
        while size := file.read(8):
            yield SnapshotPage.FromString(file.read(int.from_bytes(size, "little")))
