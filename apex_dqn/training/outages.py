"""Bears with a server that is out of service, but not for ever."""

import logging
import time
from dataclasses import dataclass

from apex_dqn.runtime.faults import GaveUpError

_log = logging.getLogger(__name__)


@dataclass
class Outage:
    service: str
    limit_s: float

    _since: float | None = None
    _failure: str | None = None

    def note(self, failure: str | None) -> None:
        if failure is None:
            if self._since is not None:
                _log.info(f"{self.service.capitalize()} is back.")
            self._since = None
        elif self._since is None:
            _log.warning(f"{self.service.capitalize()} is out of service ({failure}).")
            self._since = time.monotonic()
        self._failure = failure

    def check(self) -> None:
        if self._since is not None and time.monotonic() - self._since > self.limit_s:
            reason = f"has been down for {self.limit_s:g} s: {self._failure}"
            raise GaveUpError(f"{self.service} {reason}")
