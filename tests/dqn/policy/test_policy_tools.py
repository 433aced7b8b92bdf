"""`apex watch` and `apex export`."""

import json

import av
import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import save_file
from typer.testing import CliRunner

import apex_dqn
from apex_dqn.cli import app
from apex_dqn.policy.exporting import export
from apex_dqn.policy.watching import watch
from tests.processes import MATCH, output_of, python
from tests.support import train

WITH_TORCH_ALONE = """
import sys
sys.modules.update(apex_core=None, apex_dqn=None, numba=None)
import numpy, torch
network, folder = torch.export.load(sys.argv[1] + "/p.pt2").module(), sys.argv[1]
screens = torch.from_numpy(numpy.load(folder + "/screens.npy"))
numpy.save(folder + "/values.npy", torch.cat([network(screens[:1]), network(screens[1:])]))
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    train(folder, "breakout", {"eval.epsilon": 1}, frames=1600, evaluate=False)
    return folder


@pytest.mark.slow
def test_a_film_has_every_frame_of_the_game_that_eval_plays(run, tmp_path):
    score = watch(run, tmp_path / "game.mp4", seed=3)
    assert [score] == apex_dqn.evaluate(run, episodes=1, seed=3).scores
    with av.open(tmp_path / "game.mp4") as film:
        frames = [frame.to_ndarray(format="gray") for frame in film.decode(video=0)]
    assert frames[0].shape == (420, 320)
    assert len(frames) > 400
    assert len(frames) % 4 == 0

    watch(run, tmp_path / "clip.GIF", q_values=True, seconds=1)
    with Image.open(tmp_path / "clip.GIF") as clip:
        assert (clip.size, clip.n_frames, clip.info["duration"]) == ((560, 420), 20, 50)
        assert abs(np.array(clip.convert("L"), int)[:, :320] - frames[0]).mean() < 8


def test_a_film_that_fails_leaves_the_older_one(tmp_path):
    train(tmp_path / "run", MATCH, frames=8, evaluate=False)
    (tmp_path / "game.mp4").write_text("older")
    with pytest.raises(apex_dqn.UsageError, match="render_mode"):
        watch(tmp_path / "run", tmp_path / "game.mp4", allow_import=True)
    assert (tmp_path / "game.mp4").read_text() == "older"


@pytest.mark.slow
def test_an_exported_policy_needs_only_torch(run, tmp_path):
    export(run, tmp_path / "p.pt2")
    screens = np.random.default_rng(0).integers(256, size=(6, 4, 84, 84), dtype=np.uint8)
    np.save(tmp_path / "screens.npy", screens)
    output_of(python("-c", WITH_TORCH_ALONE, tmp_path))
    expected = apex_dqn.load_policy(run).q_values(screens)
    np.testing.assert_allclose(np.load(tmp_path / "values.npy"), expected, atol=1e-5)


def test_a_policy_whose_weights_are_not_finite_is_not_scored(run, tmp_path):
    with safe_open(run / "policy.safetensors", "numpy") as file:
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        weights["head.value.bias"][:] = np.nan
        save_file(weights, tmp_path / "nan", file.metadata())
    with pytest.raises(apex_dqn.UsageError, match=r"head.value.bias is not finite"):
        apex_dqn.evaluate(tmp_path / "nan")


def test_eval_and_watch_play_other_variations(run, tmp_path):
    def command(*arguments):
        flags = str(run), "--mode=4", "--difficulty=1"
        return CliRunner().invoke(app, [*arguments, *flags], catch_exceptions=False).output

    scores = json.loads(command("eval", "--episodes=1", "--json"))
    assert (scores["mode"], scores["difficulty"], scores["human_normalized"]) == (4, 1, None)
    command("watch", f"--out={tmp_path}/other.gif", "--seconds=0.1")
    watch(run, tmp_path / "usual.gif", seconds=0.1)
    assert (tmp_path / "other.gif").read_bytes() != (tmp_path / "usual.gif").read_bytes()
    with pytest.raises(apex_dqn.UsageError, match="breakout has no mode 5"):
        apex_dqn.evaluate(run, mode=5)
