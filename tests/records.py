"""Made-up run folders, for reports whose right answer is known."""

import json

from apex_dqn.config.files import to_toml
from apex_dqn.config.request import resolve


def write_run(folder, game, scores, settings=None, state="finished", step=1000, extra=None):
    """An evaluation every `step` frames, which take a second."""
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(to_toml(resolve(game, None, settings or {})))
    with (folder / "metrics.jsonl").open("w") as file:
        for i, score in enumerate(scores, start=1):
            row = {"frames": i * step, "wall_s": i, "score": score, "score_frames": i * step}
            row |= {"train_score": score}
            row |= {"frames_per_s": step, "bottleneck": "actors" if i % 4 else "learner"}
            row |= {"eval_q_value": 2 + i / len(scores), "eval_return": 1.0, **(extra or {})}
            file.write(json.dumps(row) + "\n")
    launcher = {"host": "elsewhere", "pid": 1, "time": 0}
    (folder / "status.json").write_text(json.dumps({"state": state, "launcher": launcher}))
    return folder
