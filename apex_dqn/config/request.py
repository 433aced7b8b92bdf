"""From what the user asked for to a `Config`: the preset, then the file, then each override."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from apex_actors import catalog
from apex_core.config import Config
from apex_core.errors import UsageError, unknown
from apex_core.formats import with_one_n_step
from apex_core.user import callables, plugins
from apex_core.weights import policy_file
from apex_dqn.config.files import (
    ARGUMENTS,
    SettingError,
    Settings,
    flatten,
    format_1_settings,
    read_settings,
)
from apex_dqn.config.implied import with_implied
from apex_dqn.config.presets import PRESETS

Game = str | Callable[..., Any]

# The settings that have a flag, and a keyword of `train`, of their own.
SHORTHANDS = {
    "preset": "preset",
    "seed": "seed",
    "protocol": "env.protocol",
    "samples_per_insert": "replay.samples_per_insert",
    "init_from": "learner.init_from",
    "demos": "demos.path",
    "offline": "demos.offline",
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
_IMPORT_PATHS = (
    *("env.game", "actor.exploration", "network.torso", "replay.priority_rule"),
    *("learner.custom_loss", "learner.optimizer", "learner.callback"),
)
_OTHER_LIBRARIES_NAMES = {
    "buffer_size": "replay.capacity",
    "discount": "returns.gamma",
    "num_envs": "env.games",
    "total_timesteps": "budget.frames",
}


@dataclass(frozen=True)
class Request:
    """What the user gave, and no more. A resume holds this against the stored settings."""

    given: Settings
    file: Path | None = None
    from_file: frozenset[str] = frozenset()
    # A file with every setting is the record of a run. What it lacks came later, and stays off.
    is_record: bool = False

    @classmethod
    def of(cls, game: Game | None, file: Path | None, overrides: Mapping[str, Any]) -> Self:
        """`overrides` are by dotted name. Raises UsageError for anything unknown."""
        in_file, overrides = read_settings(file) if file else {}, flatten(overrides)
        overrides |= {} if game is None else {"env.game": game}
        is_record = in_file.keys() >= with_one_n_step(format_1_settings("quick"), "returns.").keys()
        n_step = in_file.get("returns.n_step")
        if "returns.trace" in in_file and overrides.get("returns.n_step", n_step) != n_step:
            in_file["returns.trace"] = "off"  # It would overrule the new n.
        request = cls(in_file | overrides, file, frozenset(in_file - overrides.keys()), is_record)
        with request._naming_the_file():
            _check_names(request.given)
            _spell_out(request.given)
        return request

    @classmethod
    def of_arguments(
        cls,
        game: Game | None,
        config: Config | str | Path | None,
        settings: Mapping[str, Any] | None,
        flags: Mapping[str, Any],
    ) -> Self:
        """From those of `train`."""
        typed = config.model_dump(exclude_unset=True) if isinstance(config, Config) else {}
        overrides = flatten(typed) | flatten(settings or {})
        for name, value in flags.items():
            if name not in SHORTHANDS:
                raise unknown("argument", name, SHORTHANDS)
            if value is not None:
                overrides[SHORTHANDS[name]] = value
        file = Path(config).expanduser() if isinstance(config, str | Path) and config else None
        return cls.of(game, file, overrides)

    def resolve(self, stored: Settings | None = None) -> Config:
        """`stored` lies between the preset and what was given."""
        given = (stored or {}) | self.given
        if "env.game" not in given:
            raise UsageError("name a game, as in `apex train pong`")
        if self.is_record:
            given = flatten(Config().model_dump(exclude={"budget", "placement"})) | given
        with self._naming_the_file():
            return with_implied(given)

    @contextlib.contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except SettingError as error:
            if error.name in self.from_file:
                raise UsageError(f"{self.file}: {error}") from None
            raise


def resolve(game: Game | None, file: Path | None, overrides: Mapping[str, Any]) -> Config:
    """The settings of a new run."""
    return Request.of(game, file, overrides).resolve()


def _check_names(given: Settings) -> None:
    known = flatten(Config().model_dump()) | PRESETS["quick"]
    for name, value in given.items():
        if name.startswith(ARGUMENTS):
            continue
        if meant := _OTHER_LIBRARIES_NAMES.get(name.rpartition(".")[2]):
            raise SettingError(name, f"unknown setting {name!r}; did you mean {meant!r}?")
        if name not in known:
            raise SettingError(name, unknown("setting", name, known, "`apex config` lists them"))
        if isinstance(value, bool) and not isinstance(known[name], bool):  # It would pass as 1.
            reason = f"{name} takes neither true nor false; its default is {known[name]}"
            raise SettingError(name, reason)


def _spell_out(given: Settings) -> None:
    """Gives each name its one spelling, which means the same from any folder."""
    if "preset" in given:
        given["preset"] = str(given["preset"]).lower()
        if given["preset"] not in PRESETS:
            raise SettingError("preset", unknown("preset", given["preset"], PRESETS))
    if (policy := given.get("learner.init_from")) not in (None, "off"):
        given["learner.init_from"] = str(policy_file.locate(str(policy)).resolve())
    if (demos := given.get("demos.path")) not in (None, "off"):
        given["demos.path"] = str(Path(str(demos)).expanduser().resolve())
    for name in _IMPORT_PATHS:
        try:
            if given.get(name) is not None:
                given[name] = _import_path(given[name])
                given |= _settings_of_the_game(given) if name == "env.game" else {}
        except UsageError as error:
            raise SettingError(name, error) from None


def _import_path(part: Any) -> str:
    if callable(part):
        return callables.provide(part)
    if not isinstance(part, str):
        kind = type(part).__name__
        raise UsageError(f"give a name, or a class or function that makes one, and not a {kind}")
    return plugins.with_absolute_file(part)


def _settings_of_the_game(given: Settings) -> Settings:
    typed = given["env.game"]
    named = {f"env.{key}": value for key, value in catalog.resolve(typed).items()}
    protocol = named.get("env.protocol")
    if given.get("env.protocol") not in (None, *([protocol] if protocol else ["sticky", "noop"])):
        expected = protocol or "sticky or noop"
        raise UsageError(f"{typed} means the protocol {expected}, not {given['env.protocol']}")
    return {key: value for key, value in named.items() if key == "env.game" or key not in given}
