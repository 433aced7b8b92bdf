"""Settings by dotted name, as TOML, and as a `Config`."""

import functools
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w
from pydantic import ValidationError

from apex_core.config import Config
from apex_core.errors import UsageError, unknown
from apex_core.formats import with_one_n_step
from apex_core.setting_types import TypedFloat

Settings = dict[str, Any]  # By dotted name.

ARGUMENTS = (
    *("env.args.", "actor.exploration_args.", "network.torso_args.", "replay.priority_args."),
    *("learner.loss_args.", "learner.optimizer_args.", "learner.callback_args."),
)


class SettingError(UsageError):
    """Knows which setting it is about, so that the file that it came from can be named."""

    def __init__(self, name: str, reason: object) -> None:
        super().__init__(str(reason))
        self.name = name


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"), parse_float=TypedFloat)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from None


def read_settings(path: Path) -> Settings:
    return with_one_n_step(flatten(read_toml(path)), "returns.")


def read_config(path: Path) -> Config:
    """A run's stored settings. One that the file lacks came later, and is off."""
    try:
        return validate(read_settings(path))
    except SettingError as error:
        raise UsageError(f"{path}: {error}") from None


def to_toml(config: Config, with_password: bool = False) -> str:
    settings = config.model_dump(mode="json")
    if not with_password:
        settings["placement"]["redis"] = without_password(settings["placement"]["redis"])
    return tomli_w.dumps(settings)


def without_password(url: str) -> str:
    return re.sub(r"\w*password=[^&]*", "", re.sub(r"(://[^:@/]*):.*@", r"\1@", url))


@functools.cache
def format_1_settings(table: str) -> Settings:
    """One of the tables of `format_1.toml`."""
    return flatten(read_toml(Path(__file__).with_name("format_1.toml")).get(table, {}))


def flatten(table: Mapping[str, Any], prefix: str = "") -> Settings:
    """By dotted name. One of a part's own arguments is kept whole, even if it is a table."""
    flat: Settings = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping) and not f"{prefix}{key}".startswith(ARGUMENTS)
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
        typed = getattr(flat.get(name), "text", repr(flat.get(name)))
        said = f"{name} = {typed}: {reason}" if name in flat else f"{name}: {reason}"
        said = said if name else reason
        raise SettingError(name, said) from None
