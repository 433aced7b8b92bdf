"""What a run needs to get into its servers. Roles get it from the launcher, and no file does."""

import os
import secrets
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from apex_core.config import PlacementConfig
from apex_core.errors import UsageError
from apex_core.replay.protocol import token_from_environment
from apex_core.replay.tls import Identity, Trust, read_authorities, read_identity
from apex_dqn.config.files import without_password

if TYPE_CHECKING:
    from apex_core.weights.redis_store import RedisServer


@dataclass(frozen=True)
class Access:
    token: str = field(repr=False)
    trust: Trust | None = None
    identity: Identity | None = None  # For the shards that the run starts.
    redis: "RedisServer | None" = None


def gather(settings: PlacementConfig) -> Access:
    # Replay servers that the user started have a token already. Otherwise a run makes its own.
    token = token_from_environment() if settings.replay else secrets.token_hex(32)
    trust = None
    if settings.replay_ca:
        trust = Trust(read_authorities(settings.replay_ca), settings.replay_name)
    identity = read_identity(settings.replay_cert, settings.replay_key)
    redis = _reach_redis(settings.redis, settings.redis_ca) if settings.redis else None
    return Access(token, trust, identity, redis)


def _reach_redis(url: str, authorities: str | None) -> "RedisServer":
    import redis

    from apex_core.weights.redis_store import RedisServer

    password = os.environ.get("APEX_REDIS_PASSWORD", "").strip() or None
    server = RedisServer(url, password, read_authorities(authorities) if authorities else None)
    try:
        with server.connect() as client:
            client.eval("return 1", 0)  # Publishing needs scripts, which a server can forbid.
    except redis.RedisError as error:
        raise UsageError(f"cannot use Redis at {without_password(url)}: {error}") from None
    except (ValueError, TypeError):  # Their messages may quote a part of the password.
        raise UsageError(
            "--redis takes a URL such as redis://HOST:PORT; a password with punctuation in it "
            "goes in APEX_REDIS_PASSWORD"
        ) from None
    return server
