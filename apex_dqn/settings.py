"""From what the user typed to a `Config`: the preset, then the file, then each override."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from apex_actors import catalog
from apex_core.config import Config
from apex_core.errors import UsageError, unknown
from apex_dqn.presets import PRESETS

# The settings that have a flag, and a keyword of `train`, of their own.
SHORTHANDS = {
    "preset": "preset",
    "seed": "seed",
    "protocol": "env.protocol",
    "samples_per_insert": "replay.samples_per_insert",
    "init_from": "learner.init_from",
    "frames": "budget.frames",
    "minutes": "budget.minutes",
    "until_score": "budget.until_score",
    "actors": "placement.actors",
    "shards": "placement.shards",
    "device": "placement.device",
    "redis": "placement.redis",
    "ray": "placement.ray",
    "replay": "placement.replay",
    "inline": "placement.inline",
    "evaluate": "placement.evaluate",
}


def resolve(game: str | None, file: Path | None, overrides: Mapping[str, Any]) -> Config:
    """`overrides` are by dotted name. Raises UsageError for anything unknown or out of range."""
    given = (read_file(file) if file else {}) | dict(overrides)
    known = _flatten(Config().model_dump())
    for name, value in given.items():
        if name not in known:
            raise unknown("setting", name, known)
        if isinstance(value, bool) and not isinstance(known[name], bool):  # It would pass as 1.
            raise UsageError(f"{name} takes neither true nor false; its default is {known[name]}")
    preset = str(given.get("preset", "quick")).lower()
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    if game is None and "env.game" not in given:
        raise UsageError("name a game, as in `apex train pong`")

    typed = str(given["env.game"]) if game is None else game
    name, protocol = catalog.resolve(typed)
    implied: dict[str, Any] = {"env.protocol": protocol} if protocol else {}
    if protocol == "gymnasium":
        implied["returns.clip_rewards"] = False
    if given.get("budget.minutes", "off") != "off":
        implied["budget.frames"] = "off"
    if (policy := given.get("learner.init_from")) not in (None, "off"):
        given["learner.init_from"] = str(Path(str(policy)).expanduser().resolve())

    config = _validate(PRESETS[preset] | implied | given | {"preset": preset, "env.game": name})
    if config.env.protocol not in ([protocol] if protocol else ["sticky", "noop"]):
        expected = protocol or "sticky or noop"
        raise UsageError(f"{typed} means the protocol {expected}, not {config.env.protocol}")
    return config


def read_file(path: Path) -> dict[str, Any]:
    try:
        return _flatten(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None


def read_config(path: Path) -> Config:
    return _validate(read_file(path))


def parse_assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise UsageError(f"--set takes section.key=value, not {text!r}")
    return name.strip(), parse_value(value)


def parse_value(text: str) -> Any:
    """A TOML value. A bare word needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def _flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, dict)
        flat |= _flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def _validate(flat: Mapping[str, Any]) -> Config:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        section, _, key = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[key] = value
    try:
        return Config.model_validate(nested)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = ".".join(part for part in error["loc"] if isinstance(part, str))
        if error["type"] == "literal_error":
            choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            raise unknown(name, str(error["input"]), choices) from None
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        reason = "it has too few items" if error["type"] == "missing" else reason
        raise UsageError(f"{name} = {flat[name]!r}: {reason}" if name else reason) from None
