"""The `apex` command. Each subcommand imports what it needs, so that `--help` is quick."""

import dataclasses
import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from apex_core.allocator import keep_freed_memory
from apex_core.errors import RunError, UsageError

app = typer.Typer(
    help="Ape-X style distributed DQN for Atari.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_EXIT_CODES = {"finished": 0, "interrupted": 130, "preempted": 75}


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Text = str | None
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def train(
    game: Annotated[
        Text, typer.Argument(help="pong, SpaceInvaders, ALE/Pong-v5, or a Gymnasium id.")
    ] = None,
    preset: Annotated[Text, _option("NAME", "quick (the default) or apex.")] = None,
    config: Annotated[Path | None, _option("FILE", "Settings in TOML, over the preset's.")] = None,
    assignments: Annotated[
        list[str] | None, _option("SECTION.KEY=VALUE", "Change a setting; repeatable.", "--set")
    ] = None,
    run_dir: Annotated[Path | None, _option("DIR", "By default, one under runs/.")] = None,
    frames: Annotated[Text, _option("N", "Stop after this many frames.")] = None,
    minutes: Annotated[Text, _option("M", "Stop after this much time.")] = None,
    until_score: Annotated[Text, _option("X", "Stop when an evaluation reaches this.")] = None,
    seed: Annotated[Text, _option("N", "Seeds the network, games and sampling.")] = None,
    protocol: Annotated[Text, _option("sticky|noop", "Sticky actions, or no-op starts.")] = None,
    actors: Annotated[Text, _option("N|auto", "By default, follows the CPUs.")] = None,
    shards: Annotated[Text, _option("N", "Replay shards; by default, 2.")] = None,
    samples_per_insert: Annotated[Text, _option("R|off", "The replay ratio to hold.")] = None,
    device: Annotated[Text, _option("auto|cpu|cuda", "Where the learner runs.")] = None,
    redis: Annotated[Text, _option("URL", "Send weights through Redis.")] = None,
    ray: Annotated[Text, _option("ADDRESS", "Use a running Ray cluster.")] = None,
    replay: Annotated[
        list[str] | None, _option("HOST:PORT", "Use a running replay server; repeatable.")
    ] = None,
    inline: Annotated[bool, typer.Option("--inline", help="One process; repeatable.")] = False,
    no_eval: Annotated[bool, typer.Option("--no-eval", help="Skip all evaluation.")] = False,
    init_from: Annotated[Text, _option("POLICY", "Start from this policy's weights.")] = None,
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
        fresh_replay=fresh_replay,
    )
    raise typer.Exit(_EXIT_CODES[result.state])


@app.command("eval")
def evaluate(
    path: Annotated[Path, typer.Argument(metavar="RUN_DIR|POLICY")],
    episodes: Annotated[int, typer.Option(metavar="N", help="Games to play.")] = 30,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the games.")] = 0,
    protocol: Annotated[Text, _option("sticky|noop", "By default, the one trained on.")] = None,
    allow_import: Annotated[
        bool, typer.Option("--allow-import", help="Import the modules that the policy names.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Score a policy on whole games."""
    from apex_dqn import scoring

    result = scoring.evaluate(path, episodes, seed, protocol, allow_import)
    if as_json:
        print(json.dumps(dataclasses.asdict(result)))
        return
    print(f"{result.game} ({result.protocol}), trained for {result.frames:,} frames")
    print("Scores:", *(f"{score:.10g}" for score in result.scores))
    print(f"Mean of {episodes}: {result.mean:,.2f}")
    if result.human_normalized is not None:
        print(f"Human-normalised: {result.human_normalized:.0f}%")


@app.command()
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


@app.command()
def scale(
    run_dir: Path, actors: Annotated[str, _option("N|auto", "auto follows the CPUs.")]
) -> None:
    """Change the number of actors in a live run."""
    from apex_dqn import scaling

    scaling.scale(run_dir, actors)
    print("The run has agreed. `apex status` shows the actors as they start.")


@app.command(context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def node(
    context: typer.Context,
    ip: Annotated[str, _option("ADDRESS", "Where the other nodes reach this one.")],
    join: Annotated[Text, _option("HOST:PORT", "The head. Without it, this is the head.")] = None,
    cpus: Annotated[int | None, _option("N", "To offer; by default, all that are usable.")] = None,
) -> None:
    """Be a node of a Ray cluster, until stopped. Other options go to `ray start`."""
    from apex_dqn.on_ray.node import become_node

    become_node(ip, join, cpus, context.args)


@app.command()
def replay_server(
    listen: Annotated[str, _option("HOST:PORT", "Port 0 takes a free one.")],
    tls_cert: Annotated[Text, _option("FILE", "Serve TLS, with this PEM certificate.")] = None,
    tls_key: Annotated[Text, _option("FILE", "The certificate's key.")] = None,
) -> None:
    """Serve one replay shard, to runs that have the secret in APEX_TOKEN."""
    stops = {signal.SIGINT, signal.SIGTERM}
    signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # Before any thread starts, so for all.
    from apex_core.replay.protocol import token_from_environment
    from apex_core.tls import read_identity
    from apex_replay.server import ShardServer

    server = ShardServer(listen, token_from_environment(), read_identity(tls_cert, tls_key))
    print(f"Listening on {server.address}", flush=True)
    signal.sigwait(stops)
    server.stop()


def main() -> None:
    keep_freed_memory()
    try:
        app(prog_name="apex")
    except (UsageError, RunError) as error:
        print(f"apex: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
