"""Writes configuration.md from the settings' own descriptions."""

import json
from pathlib import Path

from pydantic import BaseModel

from apex_dqn.config.request import SHORTHANDS, resolve

PAGE = Path(__file__).with_name("configuration.md")

INTRODUCTION = """\
# Configuration

Settings come from the preset, then `--config FILE.toml`, then each `--set section.key=value`, then
the flags. An unknown key or a value out of range is refused before anything starts.

```
apex train breakout --set returns.n_step=3 --set learner.loss=mse --frames 10M
```

The tables show two of the [presets](algorithms.md#presets); `apex config --preset NAME` prints any.
None changes with the hardware. `[budget]` and `[placement]` may change when a run is resumed;
nothing else may. Counts may be typed as `10M`, `1e7` or `10_000_000`; in a file, quote `"10M"`.
A count such as `1.000` is ambiguous, and is refused.

A file that has every setting, such as a run's `config.toml`, repeats that run: settings that came
in a later release stay off. A setting that you give, and that another makes pointless, gets a
warning.
"""


def render() -> str:
    quick, apex = (resolve("pong", None, {"preset": name}) for name in ("quick", "apex"))
    flags = {
        setting: f" Flag: `--{name.replace('_', '-')}`." for name, setting in SHORTHANDS.items()
    }
    flags["placement.evaluate"] = " Flag: `--no-eval`."
    sections = {"": (quick, apex)}
    sections |= {n: (s, getattr(apex, n)) for n, s in quick if isinstance(s, BaseModel)}
    lines = [INTRODUCTION]
    for section, pair in sections.items():
        lines += [f"## `[{section}]`\n" if section else "## Top level\n"]
        lines += ["| Key | `quick` | `apex` | Meaning |", "|---|---|---|---|"]
        for key, field in type(pair[0]).model_fields.items():
            if field.description:
                values = " | ".join(json.dumps(each.model_dump()[key]).strip('"') for each in pair)
                flag = flags.get(f"{section}.{key}".lstrip("."), "")
                lines += [f"| `{key}` | {values} | {' '.join(field.description.split())}{flag} |"]
        lines += [""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
