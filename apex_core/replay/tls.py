"""TLS keys and certificates, read once and passed around as PEM, since nodes share no files."""

import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from apex_core.errors import UsageError


@dataclass(frozen=True)
class Identity:
    """What a shard shows to its clients."""

    certificate: bytes
    key: bytes = field(repr=False)


class Trust(NamedTuple):
    """A shard's certificate must come from these, and be for `name`, or else for its address."""

    authorities: bytes
    name: str | None = None


def read_identity(certificate: str | None, key: str | None) -> Identity | None:
    if not (certificate or key):
        return None
    if not (certificate and key):
        raise UsageError("a TLS certificate and its key must be given together")
    paths = Path(certificate).expanduser(), Path(key).expanduser()
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*paths, password="")
    except OSError as error:
        raise UsageError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key: "
            f"{error.strerror}"
        ) from None
    return Identity(*(path.read_bytes() for path in paths))


def read_authorities(file: str) -> bytes:
    path = Path(file).expanduser()
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise UsageError(f"{file} is not a file of PEM certificates: {error.strerror}") from None
    return path.read_bytes()
