"""Kills one request at one of its commits, as the death of its process would: nothing of it runs on."""

from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from sqlalchemy import event


class Killed(BaseException):
    pass


@dataclass
class Kill:
    commit: int
    after: bool
    seen: int = 0
    happened: bool = False
    armed: bool = True


_kill = ContextVar("kill", default=None)


def stop_if_killed():
    if (kill := _kill.get()) and kill.armed and kill.happened:
        raise Killed


def _committing(_):
    stop_if_killed()
    if (kill := _kill.get()) and kill.armed:
        kill.seen += 1
        kill.happened = kill.seen == kill.commit
        if not kill.after:
            stop_if_killed()


@contextmanager
def killed_at(engine, commit, *, after):
    """The block, and the tasks that it starts, can then neither commit nor call another service."""
    kill = Kill(commit, after)
    token = _kill.set(kill)
    event.listen(engine.sync_engine, "commit", _committing)
    try:
        yield kill
    except* Killed:
        pass
    finally:
        kill.armed = False
        event.remove(engine.sync_engine, "commit", _committing)
        _kill.reset(token)
