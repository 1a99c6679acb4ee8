"""Checking that processes have the same labels."""

import inspect
import json
import traceback
import zlib
from collections.abc import Mapping

import numpy as np

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._boundary.compare import Summary, summary
from xjax._mesh.messages import Team, offer

# How long `shard` waits for the others. One that comes later still finds this one's labels.
_WAIT_SECONDS = 5


def check_summaries(operation: str, summaries: Mapping[int, Summary], fix: str) -> None:
    """Raise unless they are all alike."""
    (first, mine), *others = summaries.items()
    for process, theirs in others:
        for title in (x for x in mine | theirs if mine.get(x) != theirs.get(x)):
            raise XjaxError(
                f"{operation}: {title} differs between processes. In process {first} it is "
                f"{mine.get(title, 'absent')}, and in process {process} "
                f"{theirs.get(title, 'absent')}.\n{fix}"
            )


def check_same_labels(tree: PyTree, team: Team) -> None:
    """Raise if another process that comes to this line in time has other labels.

    Calls are paired by their call stacks. So one that only some processes make, as for a plot,
    does not put the others out of step.
    """
    stack = [
        (frame.f_code.co_name, line) for frame, line in traceback.walk_stack(inspect.currentframe())
    ]
    topic = f"shard at {zlib.crc32(np.array(stack).tobytes())}"
    texts = offer(topic, team, json.dumps(summary(tree)), _WAIT_SECONDS)
    check_summaries(
        "xjax.shard",
        {process: json.loads(text) for process, text in texts.items()},
        "Each process would keep only its own slab of what it passed. If each passes its own part "
        "of a batch, add local=True. If the difference does no harm, pass check=False.",
    )
