"""Timing functions against each other in one process."""

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax


class Row(NamedTuple):
    """One line of the report."""

    measure: str
    seconds: float
    baseline: float
    ratio: float
    target: float | None = None
    note: str = ""


def clock(function: Callable[[], Any], repeats: int = 1) -> float:
    """The mean time of a call, until its result is ready."""
    start = time.perf_counter()
    for _ in range(repeats):
        jax.block_until_ready(function())
    return (time.perf_counter() - start) / repeats


def best_times(*functions: Callable[[], Any], most_seconds: float = 2) -> list[float]:
    """The least time of each, over up to nine rounds in turn that follow a warm-up."""
    for function in functions:
        clock(function)
    rounds = [list(map(clock, functions))]
    while len(rounds) < 9 and sum(map(sum, rounds)) < most_seconds:
        rounds.append(list(map(clock, functions)))
    return list(map(min, zip(*rounds, strict=True)))


def compare(
    measure: str,
    candidate: Callable[[], Any],
    baseline: Callable[[], Any],
    target: float | None = None,
    *,
    rounds: int = 21,
    most_seconds: float = 60,
    note: str = "",
) -> Row:
    """Time the two in turn, and take the median of the ratio in each round.

    Slow functions get fewer rounds, so that they take about `most_seconds`.
    """
    pair = candidate, baseline
    for function in pair:
        clock(function)
    once = [min(clock(function), clock(function)) for function in pair]
    repeats = [max(1, int(0.02 / seconds)) for seconds in once]
    rounds = min(rounds, max(3, int(most_seconds / sum(once))))
    times = [[clock(f, n) for f, n in zip(pair, repeats, strict=True)] for _ in range(rounds)]
    mine, theirs = (statistics.median(each) for each in zip(*times, strict=True))
    return Row(measure, mine, theirs, statistics.median(a / b for a, b in times), target, note)
