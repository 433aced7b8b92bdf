"""Checks all that a run depends on, before anything is started or written."""

from pathlib import Path

from apex_actors.catalog import make_games
from apex_actors.games import Games
from apex_core.chunks import MAX_RAW_BYTES
from apex_core.config import Config
from apex_core.errors import UsageError
from apex_core.policy_file import read_info
from apex_core.spec import GameSpec
from apex_dqn import resources, user_code, wandb_log


def check(config: Config, checkpoints: Path) -> GameSpec:
    games, settings = make_games(config.env, 1), config.placement
    spec = games.spec
    _check_network(config, games)
    _check_chunk_size(config, spec)
    user_code.check(config)
    if settings.wandb:
        wandb_log.check_installed()
    if config.learner.init_from and not checkpoints.exists():
        _check_first_policy(Path(config.learner.init_from), config, spec)
    if settings.device == "cuda" and not settings.ray:
        from apex_dqn.assembly import choose_device

        choose_device("cuda")
    resources.check_memory(config, spec)
    if not (settings.inline or settings.ray):
        resources.check_shared_memory()
    if shortage := resources.disk_shortage(config, spec, checkpoints):
        raise UsageError(shortage)
    return spec


def _check_network(config: Config, games: Games) -> None:
    kind, game = config.network.kind, config.env.game
    if kind in ("nature", "impala", "transformer") and not games.spec.observation.is_image:
        raise UsageError(f"network.kind = {kind} needs uint8 images, which {game} does not give")
    if kind == "table" and not games.has_numbered_states:
        raise UsageError(f"network.kind = table needs Discrete observations, which {game} lacks")


def _check_chunk_size(config: Config, spec: GameSpec) -> None:
    frames = config.actor.chunk_steps + config.returns.n_step + spec.observation.stack
    if frames * spec.observation.frame_bytes > MAX_RAW_BYTES:
        raise UsageError(
            f"a chunk of {frames} frames of {spec.observation.frame_bytes:,} bytes is over "
            f"{MAX_RAW_BYTES:,} bytes; lower actor.chunk_steps or returns.n_step"
        )


def _check_first_policy(path: Path, config: Config, spec: GameSpec) -> None:
    info = read_info(path)
    if info.spec != spec:
        raise UsageError(f"{path} plays {info.env.game}, which has other observations or actions")
    if changes := [
        f"network.{k} = {v}" for k, v in info.network if getattr(config.network, k) != v
    ]:
        raise UsageError(f"{path} has another network: {', '.join(changes)}")
