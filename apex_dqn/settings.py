"""From what the user typed to a `Config`: the preset, then the file, then each override."""

import functools
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from apex_actors import catalog
from apex_core.config import Config
from apex_core.errors import UsageError, unknown
from apex_dqn.access import without_password
from apex_dqn.presets import PRESETS

_ARGUMENTS = "env.args.", "network.torso_args.", "replay.priority_args.", "learner.loss_args."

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
    "wandb": "placement.wandb",
}


def configure(
    game: str | None = None,
    *,
    config: Config | str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    **flags: Any,
) -> Config:
    """The settings that `train` would use, given the same arguments."""
    overrides = flatten(config.model_dump(exclude_unset=True)) if isinstance(config, Config) else {}
    overrides |= flatten(settings or {})
    for name, value in flags.items():
        if name not in SHORTHANDS:
            raise unknown("argument", name, SHORTHANDS)
        if value is not None:
            overrides[SHORTHANDS[name]] = value
    file = Path(config).expanduser() if config and not isinstance(config, Config) else None
    return resolve(game, file, overrides)


def resolve(game: str | None, file: Path | None, overrides: Mapping[str, Any]) -> Config:
    """`overrides` are by dotted name. Raises UsageError for anything unknown or out of range."""
    from_file = flatten(read_toml(file)) if file else {}
    try:
        return _resolve(game, from_file | flatten(overrides))
    except SettingError as error:
        if error.name in from_file.keys() - overrides.keys():
            raise UsageError(f"{file}: {error}") from None
        raise


class SettingError(UsageError):
    """Knows which setting it is about, so that the file that it came from can be named."""

    def __init__(self, name: str, reason: object) -> None:
        super().__init__(str(reason))
        self.name = name


def _resolve(game: str | None, given: dict[str, Any]) -> Config:
    known = flatten(Config().model_dump())
    for name, value in given.items():
        if name.startswith(_ARGUMENTS):
            if value is None:
                raise SettingError(name, f"{name} is None, which config.toml could not record")
            given[name] = list(value) if isinstance(value, tuple) else value
            continue
        if name not in known:
            raise SettingError(name, unknown("setting", name, known))
        if isinstance(value, bool) and not isinstance(known[name], bool):  # It would pass as 1.
            reason = f"{name} takes neither true nor false; its default is {known[name]}"
            raise SettingError(name, reason)
    preset = str(given.get("preset", "quick")).lower()
    if preset not in PRESETS:
        raise SettingError("preset", unknown("preset", preset, PRESETS))
    if game is None and "env.game" not in given:
        raise UsageError("name a game, as in `apex train pong`")

    typed = str(given["env.game"]) if game is None else game
    try:
        name, protocol = catalog.resolve(typed)
    except UsageError as error:
        raise SettingError("" if game else "env.game", error) from None
    implied: dict[str, Any] = {"env.protocol": protocol} if protocol else {}
    if protocol == "gymnasium":
        implied["returns.clip_rewards"] = False
    if protocol == "gymnasium" or given.get("network.torso", "off") != "off":
        implied["network.kind"] = "auto"  # A preset's own choice is for Atari's screens.
    if given.get("budget.minutes", "off") != "off":
        implied["budget.frames"] = "off"
    if (policy := given.get("learner.init_from")) not in (None, "off"):
        given["learner.init_from"] = str(Path(str(policy)).expanduser().resolve())

    config = validate(PRESETS[preset] | implied | given | {"preset": preset, "env.game": name})
    if config.env.protocol not in ([protocol] if protocol else ["sticky", "noop"]):
        expected = protocol or "sticky or noop"
        raise UsageError(f"{typed} means the protocol {expected}, not {config.env.protocol}")
    return config


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None


def read_config(path: Path) -> Config:
    try:
        return validate(flatten(read_toml(path)))
    except SettingError as error:
        raise UsageError(f"{path}: {error}") from None


def to_toml(config: Config, with_password: bool = False) -> str:
    settings = config.model_dump(mode="json")
    if not with_password:
        settings["placement"]["redis"] = without_password(settings["placement"]["redis"])
    return tomli_w.dumps(settings)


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


def flatten(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted name. One of a part's own arguments is kept whole, even if it is a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping) and not f"{prefix}{key}".startswith(_ARGUMENTS)
        flat |= flatten(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat


def validate(flat: Mapping[str, Any]) -> Config:
    nested: dict[str, Any] = {}
    for name, value in flat.items():
        *sections, key = name.split(".", 2)
        functools.reduce(lambda table, part: table.setdefault(part, {}), sections, nested)[key] = (
            value
        )
    try:
        return Config.model_validate(nested)
    except ValidationError as errors:
        error = errors.errors()[0]
        name = ".".join(part for part in error["loc"][:3] if isinstance(part, str))
        if error["type"] == "literal_error":
            choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
            raise SettingError(name, unknown(name, str(error["input"]), choices)) from None
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        reason = "it has too few items" if error["type"] in ("missing", "too_short") else reason
        said = f"{name} = {flat[name]!r}: {reason}" if name in flat else f"{name}: {reason}"
        said = said if name else reason
        raise SettingError(name, said) from None
