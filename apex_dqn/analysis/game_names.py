"""From a game's name in a published table to the name that runs have. Nothing is imported."""

import functools
import re
from collections.abc import Collection

import gymnasium

from apex_actors import catalog
from apex_core.errors import unknown

_TITLES = {
    "montezumasrevenge": "montezuma_revenge",
    "upanddown": "up_n_down",
    "jamesbond007": "jamesbond",
}
_ALE_ID = re.compile(r"(?:ale_py:)?(?:ale/)?(.*?)(?:-ram)?(?:noframeskip|deterministic)?(?:-v\d)?")
_IN_A_MODULE = re.compile(r"[\w.]+:[\w./-]+")


def game_named(name: str, played: Collection[str]) -> str:
    """`played` are the runs' games, among which may be tasks that only their user can register."""
    if name in played:
        return name
    tasks = [*played, *gymnasium.registry]
    if (ale := _ALE_ID.fullmatch(name.lower())) and (rom := _roms().get(_letters(ale[1]))):
        return rom
    for task in tasks:
        if name.lower() in (task.lower(), task.lower().rpartition(":")[2]):
            return task
    if _IN_A_MODULE.fullmatch(name):  # Only an import could tell whether it exists.
        return name
    raise unknown("game", name, [*tasks, *_roms().values()])


@functools.cache
def _roms() -> dict[str, str]:
    return {_letters(rom): rom for rom in catalog.atari_games()} | _TITLES


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name)
