"""Short texts between the processes of a `jax.distributed` job.

They go through the store of keys and values that JAX's coordinator keeps. A collective on the
devices would not do. It cannot time out, so it hangs if one process does not call it, and from a
thread that prefetches data it would get mixed up with the collectives of the training step.
"""

import collections
import contextlib
import dataclasses
import threading
from collections.abc import Iterable, Iterator
from typing import Protocol

import jax

from xjax._base.errors import XjaxError, unsupported
from xjax._jax.internals import COORDINATOR, fault_in, multihost_utils

Team = tuple[int, ...]

# How long to wait for a process that must make the same call.
PATIENCE_SECONDS = 300


class Device(Protocol):
    """What is needed here of one of JAX's devices."""

    process_index: int


class _Store(Protocol):
    def key_value_set(self, key: str, value: str) -> None: ...
    def blocking_key_value_get(self, key: str, timeout_in_ms: int) -> str: ...
    def key_value_delete(self, key: str) -> None: ...


def _store() -> _Store:
    """JAX 0.4.38 to 0.12 have no public name for it. This is how `multihost_utils` reaches it."""
    fault = fault_in(COORDINATOR)
    if (store := None if fault else multihost_utils.distributed.global_state.client) is None:
        raise unsupported(
            "Comparing labels between processes",
            fault or "xjax cannot reach the coordinator of jax.distributed",
            "Call jax.distributed.initialize() first, or pass check=False to xjax.shard.",
        )
    return store


def team_of(devices: Iterable[Device]) -> Team:
    """The processes that have these devices."""
    return tuple(sorted({device.process_index for device in devices}))


@dataclasses.dataclass
class _Progress:
    """How many texts this process has sent on one topic, and how many all have answered."""

    sent: int = 0
    answered: int = 0


_progress = collections.defaultdict[tuple[str, Team], _Progress](_Progress)
_lock = threading.Lock()


def offer(topic: str, team: Team, text: str, seconds: float) -> dict[int, str]:
    """Send a text, and get those of the processes that come as far on this topic in time.

    Once one has stayed away, it is not waited for until it has answered again.
    """
    me = jax.process_index()
    if team == (me,):
        return {me: text}
    with _lock:
        progress = _progress[topic, team]
        number, progress.sent = progress.sent, progress.sent + 1

    def key(number: int, process: int) -> str:
        return f"xjax/{topic}/{hash(team)}/{number}/{process}"

    store, texts = _store(), {me: text}
    store.key_value_set(key(number, me), text)
    wait = seconds if progress.answered == number else 0
    for other in (process for process in team if process != me):
        try:
            texts[other] = store.blocking_key_value_get(key(number, other), int(1000 * wait) + 10)
        except RuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
            wait = 0
    if len(texts) == len(team):  # so each has read all the earlier texts
        for earlier in range(max(progress.answered - 1, 0), number):
            store.key_value_delete(key(earlier, me))
        progress.answered = number + 1
    return dict(sorted(texts.items()))


def exchange(
    operation: str, team: Team, text: str, seconds: float = PATIENCE_SECONDS
) -> dict[int, str]:
    """The texts of all the processes, which must each call `operation`."""
    texts = offer(operation, team, text, seconds)
    if absent := [process for process in team if process not in texts]:
        raise XjaxError(
            f"{operation} must be called by all the processes that hold the data, but after "
            f"{seconds} s these have not: {absent}.\nCall it outside any `if` on the process."
        )
    return texts


@contextlib.contextmanager
def together(operation: str, team: Team, seconds: float = PATIENCE_SECONDS) -> Iterator[None]:
    """A step that no process leaves before all have ended it. An error in one is raised in all."""
    try:
        yield
    except Exception as error:
        offer(operation, team, f"{type(error).__name__}: {error}", seconds)
        raise
    for process, failure in exchange(operation, team, "", seconds).items():
        if failure:
            raise XjaxError(f"{operation} has failed in process {process}, with {failure}")
