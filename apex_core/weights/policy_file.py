"""A policy file is safetensors, with all that is needed to run it as JSON in its metadata."""

import json
from pathlib import Path
from typing import Any, Literal

import safetensors.numpy
from pydantic import BaseModel, ConfigDict, field_validator
from safetensors import SafetensorError, safe_open

from apex_core import formats
from apex_core.config import EnvConfig, NetworkConfig, ReturnsConfig
from apex_core.errors import UsageError
from apex_core.experience.spec import GameSpec
from apex_core.setting_types import Fraction

FORMAT = 2
POLICY_FILE = "policy.safetensors"  # In a run's folder, and in a checkpoint's.
METADATA_KEY = "apex_dqn"


class PolicyInfo(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1, 2] = 2
    env: EnvConfig
    spec: GameSpec
    network: NetworkConfig
    returns: ReturnsConfig = ReturnsConfig()  # What its values are sums of.
    eval_epsilon: Fraction
    frames: int = 0
    updates: int = 0
    score: float | None = None  # By the run's evaluator, in a best policy.

    @field_validator("returns", mode="before")
    @classmethod
    def _migrate(cls, returns: Any) -> Any:
        return formats.with_one_n_step(returns) if isinstance(returns, dict) else returns


def locate(path: str | Path) -> Path:
    """A policy file, a run folder's newest, or a checkpoint's."""
    path = Path(path).expanduser()
    return path / POLICY_FILE if path.is_dir() else path


def read_info(path: Path) -> PolicyInfo:
    if not path.is_file():
        raise UsageError(f"there is no policy file at {path}")
    damaged = UsageError(f"{path} is damaged, or is not an apex-dqn policy")
    try:
        with safe_open(path, framework="numpy") as file:
            text = (file.metadata() or {})[METADATA_KEY]
    except (SafetensorError, KeyError, ValueError, OSError) as error:
        raise damaged from error
    if info := formats.parse(PolicyInfo, text, path, FORMAT):
        return info
    raise damaged


def info_of(file: bytes) -> PolicyInfo:
    # safetensors reads metadata from paths only. It is in a JSON header, after its length.
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    return PolicyInfo.model_validate_json(header["__metadata__"][METADATA_KEY])


def with_info(file: bytes, **changes: Any) -> bytes:
    info = info_of(file).model_copy(update=changes)
    metadata = {METADATA_KEY: info.model_dump_json()}
    return safetensors.numpy.save(safetensors.numpy.load(file), metadata)
