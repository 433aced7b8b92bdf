"""Runs that are one experiment: the same protocol and learning settings, on any game and seed."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from apex_core.config import Config
from apex_dqn.analysis.runs import Run
from apex_dqn.presets import PRESETS
from apex_dqn.settings import validate


@dataclass
class Group:
    label: str
    protocol: str
    colour: int  # The same label has the same colour under every protocol.
    games: dict[str, list[Run]] = field(default_factory=lambda: defaultdict(list))

    @property
    def runs(self) -> list[Run]:
        return [run for runs in self.games.values() for run in runs]


def group_runs(runs: Sequence[Run]) -> list[Group]:
    members: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in runs:
        members[run.config.env.protocol, json.dumps(_settings(run.config), sort_keys=True)].append(
            run
        )
    groups, colours = [], dict[str, int]()
    for (protocol, _), each in members.items():
        config = each[0].config
        others = [rest[0].config for (p, _), rest in members.items() if p == protocol]
        label = _label(config, [other for other in others if other.preset == config.preset])
        groups.append(group := Group(label, protocol, 0))
        for run in each:
            group.games[run.config.env.game].append(run)
    groups.sort(key=lambda group: (group.protocol, _natural(group.label)))
    for group in groups:
        group.colour = colours.setdefault(group.label, len(colours))
    return groups


def _settings(config: Config) -> dict[str, Any]:
    settings = config.learning_settings()
    for name in ("seed", "env.game", "env.protocol"):
        del settings[name]
    # Each seed may start from a policy of its own, so only whether there was one counts.
    return settings | {"learner.init_from": "a policy" if config.learner.init_from else "off"}


def _label(config: Config, siblings: Sequence[Config]) -> str:
    """The preset, and where it was departed from, among the settings that tell groups apart."""
    own, usual = _settings(config), _settings(validate(PRESETS.get(config.preset, {})))
    others = [_settings(sibling) for sibling in siblings]
    names = [n for n in own if own[n] != usual[n] and any(own[n] != other[n] for other in others)]
    values = (own[n] if isinstance(own[n], str) else json.dumps(own[n]) for n in names)
    return ", ".join([config.preset, *(f"{n}={v}" for n, v in zip(names, values, strict=True))])


def _natural(label: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", label)]
