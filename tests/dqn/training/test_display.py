from rich.console import Console

from apex_dqn.training.display import panel

ROW = {
    "frames": 1_500_000,
    "progress": 0.25,
    "seconds_left": 610,
    "score": None,
    "train_score": -3.25,
    "frames_per_s": 7000.4,
    "updates_per_s": 41.0,
    "samples_per_insert": 1.5,
    "actors": 3,
    "policy_lag_updates": 40.2,
    "bottleneck": "learner",
}


def test_the_panel_has_a_bar_above_its_figures():
    console = Console(width=80, record=True)
    console.print(panel(ROW))
    bar, *rows = (" ".join(line.split()) for line in console.export_text().splitlines())
    assert bar.startswith("━" * 15)
    assert rows == [
        "frames 1,500,000 (25%) frames/s 7,000",
        "time left 0:10:10 updates/s 41.0",
        "actors 3 samples/insert 1.50",
        "score - policy lag 40",
        "train score -3.2 bottleneck learner",
    ]
