"""The commands that start runs, and those for a live one."""

import json
from pathlib import Path
from typing import Annotated

import typer

from apex_dqn.cli.options import Assignments, ConfigFile, Game, Json, Preset, Protocol, Text, option

_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 130, "preempted": 75}


def train(
    game: Game = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    run_dir: Annotated[Path | None, option("DIR", "By default, one under runs/.")] = None,
    frames: Annotated[Text, option("N", "Stop after this many frames.")] = None,
    minutes: Annotated[Text, option("M", "Stop after this much time.")] = None,
    until_score: Annotated[Text, option("X", "Stop when an evaluation reaches this.")] = None,
    seed: Annotated[Text, option("N", "Seeds the network, games and sampling.")] = None,
    protocol: Protocol = None,
    actors: Annotated[Text, option("N|auto", "By default, follows the CPUs.")] = None,
    shards: Annotated[Text, option("N", "Replay shards; by default, 2.")] = None,
    samples_per_insert: Annotated[Text, option("R|off", "The replay ratio to hold.")] = None,
    device: Annotated[Text, option("auto|cpu|cuda", "Where the learner runs.")] = None,
    redis: Annotated[Text, option("URL", "Send weights through Redis.")] = None,
    ray: Annotated[Text, option("ADDRESS", "Use a running Ray cluster.")] = None,
    replay: Annotated[
        list[str] | None, option("HOST:PORT", "Use a running replay server; repeatable.")
    ] = None,
    inline: Annotated[bool, typer.Option("--inline", help="One process; repeatable.")] = False,
    no_eval: Annotated[bool, typer.Option("--no-eval", help="Skip all evaluation.")] = False,
    init_from: Annotated[Text, option("POLICY", "Start from this policy's weights.")] = None,
    wandb: Annotated[Text, option("PROJECT", "Also log to Weights & Biases.")] = None,
    fresh_replay: Annotated[
        bool,
        typer.Option("--fresh-replay", help="If the replay snapshots are gone, resume anyway."),
    ] = False,
) -> None:
    """Train on a game. The same command resumes the run."""
    from apex_dqn import launcher
    from apex_dqn.settings import parse_assignment

    result = launcher.train(
        game,
        config=config,
        settings=dict(map(parse_assignment, assignments or [])),
        run_dir=run_dir,
        preset=preset,
        frames=frames,
        minutes=minutes,
        until_score=until_score,
        seed=seed,
        protocol=protocol,
        actors=actors,
        shards=shards,
        samples_per_insert=samples_per_insert,
        device=device,
        redis=redis,
        ray=ray,
        replay=replay,
        inline=inline or None,
        evaluate=False if no_eval else None,
        init_from=init_from,
        wandb=wandb,
        fresh_replay=fresh_replay,
    )
    raise typer.Exit(_EXIT_CODES[result.state])


def sweep(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml")],
    out: Annotated[Path | None, option("DIR", "By default, runs/FILE.")] = None,
    assignments: Assignments = None,
    ray: Annotated[Text, option("ADDRESS", "Use a running Ray cluster.")] = None,
    jobs: Annotated[int | None, option("N", "Runs at once; by default, all that fit.")] = None,
    index: Annotated[int | None, option("I", "Only this run, counted from 0.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the runs.")] = False,
) -> None:
    """Train games × seeds × settings. The same command resumes the sweep."""
    from apex_dqn.settings import parse_assignment
    from apex_dqn.sweep.plan import read_plan
    from apex_dqn.sweep.runner import run_all

    overrides = dict(map(parse_assignment, assignments or []))
    overrides |= {"placement.ray": ray} if ray else {}
    runs = read_plan(file, out or Path("runs", file.stem), overrides, index)
    if dry_run:
        for run in runs:
            print(f"{run.index:<4} {run.state():<11} {run.folder}")
        return
    raise typer.Exit(_EXIT_CODES[run_all(runs, jobs)])


def status(run_dir: Path, as_json: Json = False) -> None:
    """Show a run's state, newest metrics and roles."""
    from apex_dqn.display import figures
    from apex_dqn.status import read

    row = read(run_dir)
    if as_json:
        print(json.dumps(row))
        return
    lines = {"state": row["state"]} | (figures(row) if "frames" in row else {})
    for role in row["roles"]:
        place = f"{role['host']}, pid {role['pid']}" if role["pid"] else role["host"]
        restarts = f", restarts {role['restarts']}" if role["restarts"] else ""
        lines[f"{role['role']} {role['index']}"] = (
            place + restarts + ("" if role["working"] else ", starting")
        )
    for label, value in lines.items():
        print(f"{label:<16}{value}")


def scale(
    run_dir: Path, actors: Annotated[str, option("N|auto", "auto follows the CPUs.")]
) -> None:
    """Change the number of actors in a live run."""
    from apex_dqn import scaling

    scaling.scale(run_dir, actors)
    print("The run has agreed. `apex status` shows the actors as they start.")
