"""The commands that say what there is."""

from apex_dqn.cli.options import Assignments, ConfigFile, Game, Preset, Protocol


def games() -> None:
    """List the Atari games, and the named sets that each is in."""
    from apex_actors.catalog import atari_games
    from apex_dqn.atari57 import GAME_SETS

    for game in atari_games():
        print(f"{game:<22}{' '.join(n for n in GAME_SETS if game in GAME_SETS[n])}".rstrip())


def presets() -> None:
    """List the presets."""
    from apex_dqn.presets import SUMMARIES

    for name, summary in SUMMARIES.items():
        print(f"{name:<13}{summary}")


def config(
    game: Game = None,
    preset: Preset = None,
    config: ConfigFile = None,
    assignments: Assignments = None,
    protocol: Protocol = None,
) -> None:
    """Print every setting that `apex train` would use, as TOML. The default game is Pong."""
    from apex_dqn.settings import configure, flatten, parse_assignment, read_toml, to_toml

    settings = dict(map(parse_assignment, assignments or []))
    if "env.game" not in settings | (flatten(read_toml(config)) if config else {}):
        game = game or "pong"
    resolved = configure(game, config=config, settings=settings, preset=preset, protocol=protocol)
    print(to_toml(resolved), end="")
