"""From a sweep file to its runs. Every one is checked before any starts."""

import contextlib
import itertools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, BeforeValidator, Field, StrictInt, ValidationError

from apex_core.config import Config
from apex_core.errors import UsageError, unknown
from apex_dqn.config.files import flatten, read_config, read_toml
from apex_dqn.config.request import Request
from apex_dqn.run import status
from apex_dqn.run.folder import RunFolder
from apex_dqn.run.resuming import default_path, settings_in
from apex_dqn.scores.atari57 import GAME_SETS

MAX_RUNS = 10_000
LOGS = "logs"  # In a sweep's folder: what each run printed, under the name of its folder.


def log_of(folder: Path) -> Path:
    return folder.parent / LOGS / f"{folder.name}.log"


class Run(NamedTuple):
    index: int  # type: ignore[assignment]
    config: Config
    folder: Path

    @property
    def log(self) -> Path:
        return log_of(self.folder)

    def state(self) -> str:
        """`finished` only under the budget that is now asked for."""
        with contextlib.suppress(UsageError):
            state: str = status.read(self.folder)["state"]
            if state != "finished":
                return state
            folder = RunFolder(self.folder)
            same = read_config(folder.config).budget == self.config.budget
            lacks_score = self.config.placement.evaluate and not folder.final_eval.exists()
            return state if same and not lacks_score else "to extend"
        return "new"


class _File(BaseModel):
    games: Annotated[
        list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)
    ]
    seeds: list[StrictInt] = Field([0], min_length=1)
    settings: dict[str, Any] = {}
    grid: dict[str, Any] = {}
    variants: list[dict[str, Any]] = Field([{}], min_length=1)


def read_plan(
    path: Path, out: Path, overrides: Mapping[str, Any], only: int | None = None
) -> list[Run]:
    """Seeds change slowest, so a sweep that is cut short has covered every game and setting."""
    fields = read_toml(path)
    try:
        configs = _expand(_parse(fields), overrides, out)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
    runs = [Run(index, config, out / name) for index, (name, config) in enumerate(configs.items())]
    if only is not None and not 0 <= only < len(runs):
        raise UsageError(f"--index must be from 0 to {len(runs) - 1} for {path}, not {only}")
    return runs if only is None else [runs[only]]


def _parse(fields: dict[str, Any]) -> _File:
    for key in fields.keys() - _File.model_fields:
        if key in Config.model_fields:
            raise UsageError(f"{key} is a run's setting, and belongs under [settings]")
        raise unknown("key", key, _File.model_fields)
    try:
        return _File.model_validate(fields)
    except ValidationError as errors:
        error = errors.errors()[0]
        raise UsageError(f"{error['loc'][0]}: {error['msg'].lower()}") from None


def _expand(file: _File, overrides: Mapping[str, Any], out: Path) -> dict[str, Config]:
    games = [game for name in file.games for game in GAME_SETS.get(name.lower(), [name])]
    grid, common = flatten(file.grid), flatten(file.settings)
    variants = [flatten(variant) for variant in file.variants]
    for name, values in grid.items():
        if not (isinstance(values, list) and values):
            raise UsageError(f"grid.{name} must be a list of the values to try")
    for name in {"seed", "env.game"} & {*common, *grid, *overrides, *itertools.chain(*variants)}:
        raise UsageError(f"{name} comes from the lists `seeds` and `games`")
    for name in grid.keys() & {*overrides, *itertools.chain(*variants)}:
        raise UsageError(f"{name} is in the grid, and cannot also be in a variant or in --set")
    axes: list[list[Any]] = [file.seeds, games, variants, *grid.values()]
    if (count := math.prod(map(len, axes))) > MAX_RUNS:
        raise UsageError(f"it has {count:,} runs, and the limit is {MAX_RUNS:,}")

    configs: dict[str, Config] = {}
    for seed, game, variant, *values in itertools.product(*axes):
        varied = variant | dict(zip(grid, values, strict=True))
        request = Request.of(game, None, common | varied | dict(overrides) | {"seed": seed})
        name = default_path(request, _label(varied, request.resolve())).name
        config = settings_in(RunFolder(out / name), request)
        if configs.setdefault(name, config) != config:  # The same run twice is just one.
            raise UsageError(f"two different runs would share the folder {name}")
    return configs


def _label(varied: Mapping[str, Any], config: Config) -> str:
    """From the resolved values, so that writing 1e6 for 1M does not start the runs afresh."""
    resolved = flatten(config.model_dump(mode="json"))
    names = [name for name in varied if name in resolved and name != "preset"]
    parts = [f"{name.rpartition('.')[2]}={resolved[name]}" for name in sorted(names)]
    return ",".join([config.preset, *parts]).replace(" ", "")
