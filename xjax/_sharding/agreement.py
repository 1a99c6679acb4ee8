"""Checking that processes have the same labels, by a checksum of each."""

import inspect
import json
import traceback
import zlib
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from xjax._base.errors import XjaxError
from xjax._base.types import PyTree
from xjax._boundary.describe import brief
from xjax._boundary.objects import is_xarray, take_objects
from xjax._boundary.variables import host_values, is_leaf_variable
from xjax._jax.arrays import numpy_dtype_for
from xjax._mesh.messages import Team, offer
from xjax._xarray.parts import DATA, disassemble

# For each variable, some words that differ if its labels or its sizes do.
Summary = dict[str, str]

# How long `shard` waits for the others. One that comes later still finds this one's labels.
_WAIT_SECONDS = 5
_WIDEST = {"i": "i8", "u": "i8", "f": "f8", "M": "M8[ns]", "m": "m8[ns]", "b": "?"}


def _summary_of(values: np.ndarray) -> str:
    wide = _WIDEST.get(numpy_dtype_for(values.dtype).kind)
    raw = values.astype(wide).tobytes() if wide else repr(values.tolist()).encode()
    return f"{brief(values.ravel())} (checksum {zlib.crc32(raw):08x})"


def summary(
    tree: PyTree, apart_from: Collection[Hashable] = (), *, with_data: bool = False
) -> Summary:
    """That of the labels in a tree, and perhaps its data, but for what lies along some dims."""
    (items, skeleton), values, sizes = take_objects(tree), {}, {}
    for path, item in zip(skeleton.paths, items, strict=True):
        if not is_xarray(item):
            if with_data and isinstance(item, np.ndarray):
                values[f"obj{path}"] = _summary_of(item)
            continue
        parts = disassemble(item)
        for name, variable in parts.variables.items():
            title = f"{'the data' if name is DATA else repr(name)} of obj{path}"
            is_compared = with_data or not is_leaf_variable(parts, name)
            if is_compared and set(apart_from).isdisjoint(variable.dims):
                values[title] = f"{_summary_of(host_values(variable))} along {variable.dims}"
            else:
                sizes[title] = f"of sizes {dict(variable.sizes)}"
    return values | sizes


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
