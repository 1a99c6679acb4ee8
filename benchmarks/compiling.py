"""What more groups, a longer window and a longer axis do to the time to compile."""

from collections.abc import Iterator

import jax
import numpy as np

import xjax
from benchmarks.operations import anomaly, daily
from benchmarks.timing import Row, compare


def run() -> Iterator[Row]:
    """Tracing and compiling at ten times the groups or the window, against the smaller."""
    data = xjax.to_jax(daily(days=3650, lons=18))

    def build(operation, data):
        def once() -> None:
            jax.clear_caches()
            jax.jit(operation).lower(data).compile()

        return once

    def grouped(groups: int):
        return build(
            lambda a: anomaly(a, "group"),
            data.assign_coords(group=("time", np.arange(3650) % groups)),
        )

    def rolled(window: int):
        return build(lambda a: a.rolling(time=window).mean(), data)

    yield compare("Compile time, 1,800 groups against 180", grouped(1800), grouped(180), rounds=3)
    yield compare("Compile time, window 300 against 30", rolled(300), rolled(30), rounds=3)
    longer = xjax.to_jax(daily(days=36500, lons=18))
    for name, operation in (
        ("std", lambda a: a.std("time")),
        ("cumsum", lambda a: a.cumsum("time")),
    ):
        title = f"Compile time of {name}, 36,500 days against 3,650"
        yield compare(title, build(operation, longer), build(operation, data), rounds=3)
    means = [jax.jit(lambda a, n=n: a.rolling(time=n).mean()) for n in (300, 30)]
    yield compare(
        "Run time, window 300 against 30", lambda: means[0](data), lambda: means[1](data), rounds=7
    )
