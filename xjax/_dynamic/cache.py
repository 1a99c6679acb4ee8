"""Deciding which compiled function may serve a call's dynamic labels.

JAX's own cache knows only the shapes and dtypes of dynamic labels. But a trace also depends on how
the labels answered the questions that it asked: two arguments align in one way if they overlap,
and in another if they do not. So there is one jitted function for each set of answers. A new trace
may ask more, and then the answers of all the earlier ones are worked out again.

Finding the function and calling it must be one step. Otherwise a second thread could find it
before a first has finished tracing, and get a trace that its own labels would not have given. So
the caller holds a lock across both.
"""

from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple

import numpy as np
import pandas as pd

from xjax._dynamic.origins import Source
from xjax._dynamic.stand_ins import LabelTrace, Relation
from xjax._types import T

Answers = tuple[bytes, ...]


class _Comparison(NamedTuple):
    """One relation, between the labels at some positions of two sources."""

    relation: Relation
    left_slot: int
    right_slot: int
    left_positions: np.ndarray
    right_positions: np.ndarray


class Questions:
    """All that some traces have asked of their labels."""

    def __init__(self) -> None:
        self._pairs: dict[tuple[Relation, int, int], set[tuple[int, int]]] = {}
        self._hashed: set[int] = set()
        self._comparisons: list[_Comparison] = []

    def learn(self, trace: LabelTrace) -> bool:
        """Add what one more trace has asked, and say whether any of it is new."""
        is_new = not trace.hashed <= self._hashed
        self._hashed |= trace.hashed
        for key, pairs in trace.compared.items():
            is_new |= not pairs <= self._pairs.setdefault(key, set())
            self._pairs[key] |= pairs
        self._comparisons = [
            _Comparison(*key, *np.array(sorted(pairs)).T) for key, pairs in self._pairs.items()
        ]
        return is_new

    def answers(self, sources: Sequence[Source]) -> Answers:
        """How they all come out on these labels."""
        results = [
            np.asarray(relation(sources[left].flat()[i], sources[right].flat()[j])).tobytes()
            for relation, left, right, i, j in self._comparisons
        ]
        if self._hashed:
            # A hash table compares nothing when it misses, so record which labels are equal.
            flats = [sources[slot].flat() for slot in sorted(self._hashed)]
            if len({flat.dtype.kind for flat in flats}) > 1:
                flats = [pd.Index(flat).astype(object).to_numpy() for flat in flats]
            results.append(pd.factorize(np.concatenate(flats))[0].tobytes())
        return tuple(results)


class TraceCache(Generic[T]):
    """The jitted functions for dynamic labels of one set of shapes and dtypes."""

    def __init__(self) -> None:
        self.questions = Questions()
        self._by_answers: dict[Answers, T] = {}
        # For each function, the labels of its last trace.
        self._examples: dict[T, list[Source]] = {}

    def find(self, sources: Sequence[Source], make: Callable[["TraceCache[T]"], T]) -> T:
        """The function for these labels. A new one, from `make`, must `learn` as it traces."""
        answers = self.questions.answers(sources)
        if answers not in self._by_answers:
            self._by_answers[answers] = make(self)
        return self._by_answers[answers]

    def learn(self, function: T, sources: Sequence[Source], trace: LabelTrace) -> None:
        """Take in a new trace of one of the functions."""
        self._examples[function] = [Source(each.flat().copy(), each.dtype) for each in sources]
        if self.questions.learn(trace):
            answers = self.questions.answers
            self._by_answers = {answers(labels): each for each, labels in self._examples.items()}
