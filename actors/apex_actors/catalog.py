"""From what a user calls a game to the game."""

import importlib
import re
from typing import NamedTuple

import gymnasium
from ale_py.registration import rom_id_to_name

from apex_actors.atari import AtariGames
from apex_actors.games import Camera, Games
from apex_actors.gymnasium_games import GymnasiumGames, names_a_class
from apex_core.config import EnvConfig
from apex_core.errors import UsageError, unknown

_ALE_ENTRY_POINT = "ale_py.env:AtariEnv"


class GameName(NamedTuple):
    game: str
    protocol: str | None  # None where the name leaves it open.


def atari_games() -> list[str]:
    specs = gymnasium.registry.values()
    return sorted({spec.kwargs["game"] for spec in specs if spec.entry_point == _ALE_ENTRY_POINT})


def resolve(name: str) -> GameName:
    roms = {_plain(rom): rom for rom in atari_games()}
    if _plain(name) in roms:
        return GameName(roms[_plain(name)], None)

    module, colon, env_id = name.rpartition(":")
    if colon:  # Gymnasium's `module:Env-v0` names a module that registers the environment.
        try:
            importlib.import_module(module)
        except (ImportError, ValueError) as error:
            raise UsageError(f"cannot import {module!r} for {name}: {error}") from None
        if names_a_class(name):
            return GameName(name, "gymnasium")
    specs = {known.lower(): spec for known, spec in gymnasium.registry.items()}
    if (spec := gymnasium.registry.get(env_id) or specs.get(env_id.lower())) is None:
        raise unknown("game", env_id, [*roms.values(), *gymnasium.registry])
    if spec.entry_point != _ALE_ENTRY_POINT:
        return GameName(module + colon + spec.id, "gymnasium")

    rom = spec.kwargs["game"]
    if not isinstance(spec.kwargs["frameskip"], int):
        raise UsageError(
            f"{name} skips a random number of frames, which is not supported; "
            f"did you mean '{rom_id_to_name(rom)}NoFrameskip-v{spec.version}'?"
        )
    return GameName(rom, "sticky" if spec.kwargs["repeat_action_probability"] else "noop")


def make_games(config: EnvConfig, count: int, camera: Camera | None = None) -> Games:
    if config.protocol != "gymnasium":
        return AtariGames(config, count, camera)
    try:
        return GymnasiumGames(config, count, camera)
    except gymnasium.error.UnregisteredEnv as error:
        raise UsageError(
            f"{config.game} is not registered in every process; name it as module:{config.game}"
        ) from error
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        raise UsageError(f"cannot start {config.game}: {error}") from error


def _plain(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower())
