"""Published curves, as people type them and spreadsheets save them."""

import pytest

from apex_core.errors import UsageError
from apex_dqn.analysis.references import read_references

HEADER = "agent,game,frames,mean_score\n"
SEMICOLONS = HEADER.replace(",", ";")


@pytest.fixture
def read(tmp_path):
    def read(text, played=()):
        (tmp_path / "r.csv").write_text(text, encoding="utf-8")
        return read_references(tmp_path / "r.csv", played)

    return read


@pytest.mark.parametrize(
    ("game", "names"),
    [
        ("pong", ["Pong", "ALE/Pong-v5", "ale_py:ALE/Pong-v5", "Pong-v4", "PongDeterministic-v4"]),
        ("space_invaders", ["SpaceInvaders", "Space Invaders", "SpaceInvadersNoFrameskip-v4"]),
        ("montezuma_revenge", ["Montezuma's Revenge", "MontezumaRevenge"]),
        ("ms_pacman", ["Ms. Pac-Man"]),
        ("qbert", ["Q*bert"]),
        ("hero", ["H.E.R.O."]),
        ("up_n_down", ["Up'n Down", "Up and Down"]),
        ("CartPole-v1", ["cartpole-v1"]),
        ("mine:Maze-v0", ["mine:Maze-v0", "Maze-v0"]),
        ("never_imported:Task", ["never_imported:Task"]),
    ],
)
def test_a_games_spellings_are_one_curve(read, game, names):
    rows = "".join(f"dqn,{name},{index},0\n" for index, name in enumerate(names))
    (curve,) = read(HEADER + rows, {"mine:Maze-v0"})
    assert (curve.game, len(curve.points)) == (game, len(names))


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "Réseau,pong,2e3,1.234\nre\u0301seau\u200b,pong,1000,\u221220.5\n",
        HEADER + "Réseau,pong,1000,-20.5\n" * 2 + "Réseau,pong,2000,1.234\n",
        "Agent;Game;Frames;Mean score\nRéseau;pong;1000;-20,5\nRéseau;pong;2000;1,234\n",
        SEMICOLONS + "Réseau;pong;1000;-20.5\nRéseau;pong;2000;1.234\n",
    ],
)
def test_a_curve_is_the_same_however_it_is_written(read, text):
    (curve,) = read(text)
    assert (curve.agent, curve.points.tolist()) == ("Réseau", [[1000, -20.5], [2000, 1.234]])


@pytest.mark.parametrize(("typed", "protocol"), [("No-op", "noop"), ("Sticky actions", "sticky")])
def test_a_protocol_is_known_as_papers_write_it(read, typed, protocol):
    assert read(f"protocol,{HEADER}{typed},dqn,pong,1,0")[0].protocol == protocol


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (HEADER + "a,pong,1,0\n\na,Pnog,1,0", "line 4: unknown game 'Pnog'; did you mean 'pong'"),
        (HEADER + "a,Total: all,1,0", "line 2: unknown game 'Total: all'"),
        (HEADER + "a,pong,1,0\n,pong,2,0", "line 3: agent is empty"),
        (HEADER + "a,pong,1,0\na,Pong,1,5", "line 3: a has another score on Pong at 1 frames"),
        (HEADER + "a,pong,250.000,0", "line 2: frames is '250.000', which could be thousands"),
        (HEADER + "a,pong,1.5,0", "line 2: frames is '1.5', which is not a count"),
        (HEADER + "a,pong,-1,0", "line 2: frames is '-1', which is not a count"),
        (SEMICOLONS + "a;pong;1;1.234", "line 2: mean_score is '1.234', which could be thousands"),
        (SEMICOLONS + "a;pong;1;0,5\na;pong;2;1.234", "line 3: mean_score is '1.234'"),
        (f'{HEADER[:-1]},source\na,pong,1,0,"lab\na,pong,2,0,lab', "line 2: check its quotes"),
        (f"frames,{HEADER}1,a,pong,4,0", "line 1: there is more than one column frames"),
    ],
)
def test_what_could_be_misread_is_refused_with_its_place(read, text, message):
    with pytest.raises(UsageError, match=f"r.csv, {message}"):
        read(text)
