"""Restarts the daemons of an install that die. `up --detach` leaves it running as a process of its own."""

import contextlib
import os
import time

from stockade_deploy.daemon import DAEMONS, SUPERVISOR
from stockade_deploy.errors import DeployError
from stockade_deploy.install import Install, Progress
from stockade_services import logs
from stockade_services.config import ConfigError

_CHECK_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 30.0
_STEADY_SECONDS = 60.0


class Backoff:
    """A daemon that keeps dying waits twice as long each time, so that it does not take a whole processor."""

    def __init__(self) -> None:
        self._last = -_STEADY_SECONDS
        self._wait = 0.0

    def allows(self, now: float) -> bool:
        """Whether to restart it now. A yes counts as a restart."""
        if now < self._last + self._wait:
            return False
        again = now < self._last + _STEADY_SECONDS
        self._wait = min(2 * self._wait, _LONGEST_WAIT_SECONDS) if again else _CHECK_SECONDS
        self._last = now
        return True


def supervise(install: Install, say: Progress) -> None:
    """Returns once `down` has been run, or the home is gone."""
    backoffs = {name: Backoff() for name in DAEMONS}
    while install.home.run.exists() and install.home.path.exists():
        with contextlib.suppress(ChildProcessError):
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
        for name, backoff in backoffs.items():
            if install.daemon(name).has_died and backoff.allows(time.monotonic()):
                try:
                    say(install.daemon(name).explain("has exited"))
                    install.revive(name)
                except (DeployError, ConfigError, OSError) as error:
                    say(f"{name} cannot be restarted: {error}")
        time.sleep(_CHECK_SECONDS)


if __name__ == "__main__":
    logs.configure(SUPERVISOR)
    log = logs.get_logger()
    supervise(Install(progress=log.warning), log.error)
