"""A policy file is safetensors, with all that is needed to run it as JSON in its metadata."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError
from safetensors import SafetensorError, safe_open

from apex_core.config import EnvConfig, Fraction, NetworkConfig
from apex_core.errors import UsageError
from apex_core.spec import GameSpec

POLICY_FILE = "policy.safetensors"  # Its name in a run folder.
METADATA_KEY = "apex_dqn"


class PolicyInfo(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    env: EnvConfig
    spec: GameSpec
    network: NetworkConfig
    eval_epsilon: Fraction
    frames: int = 0
    updates: int = 0


def read_info(path: Path) -> PolicyInfo:
    if not path.is_file():
        raise UsageError(f"there is no policy file at {path}")
    try:
        with safe_open(path, framework="numpy") as file:
            return PolicyInfo.model_validate_json((file.metadata() or {})[METADATA_KEY])
    except (SafetensorError, KeyError, ValidationError) as error:
        raise UsageError(f"{path} is damaged, or is not an apex-dqn policy of format 1") from error
