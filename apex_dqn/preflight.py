"""Checks all that a run depends on, before anything is started or written."""

import secrets
from pathlib import Path

from apex_actors.catalog import make_games
from apex_core.config import Config
from apex_core.errors import UsageError
from apex_core.policy_file import read_info
from apex_core.replay.protocol import token_from_environment
from apex_core.spec import GameSpec
from apex_dqn.run_folder import without_password


def check(config: Config, resuming: bool) -> GameSpec:
    spec = make_games(config.env, 1).spec
    if config.learner.init_from and not resuming:
        _check_first_policy(Path(config.learner.init_from), config, spec)
    if config.placement.redis:
        _check_redis(config.placement.redis)
    if config.placement.device == "cuda" and not config.placement.ray:
        from apex_dqn.assembly import choose_device

        choose_device("cuda")
    return spec


def token(config: Config) -> str:
    """Replay servers that the user started have a token already. Otherwise a run makes its own."""
    return token_from_environment() if config.placement.replay else secrets.token_hex(32)


def _check_first_policy(path: Path, config: Config, spec: GameSpec) -> None:
    info = read_info(path)
    if info.spec != spec:
        raise UsageError(f"{path} plays {info.env.game}, which has other observations or actions")
    if changes := [
        f"network.{k} = {v}" for k, v in info.network if getattr(config.network, k) != v
    ]:
        raise UsageError(f"{path} has another network: {', '.join(changes)}")


def _check_redis(url: str) -> None:
    import redis

    try:
        with redis.Redis.from_url(url, socket_connect_timeout=3, socket_timeout=3) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        raise UsageError(f"cannot use Redis at {without_password(url)}: {error}") from None
