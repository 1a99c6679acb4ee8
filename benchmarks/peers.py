"""The other bridges. Each runs in a process of its own, since they register the same types."""

from collections.abc import Iterator

import jax
import numpy as np

from benchmarks import calls
from benchmarks.timing import Row


def coordax() -> Iterator[Row]:
    import coordax as cx

    for n in (13, 100):
        axes = [cx.LabeledAxis(name, np.asarray(ticks)) for name, ticks in calls.coords().items()]
        fields = {name: cx.field(array, *axes) for name, array in calls.raw(n).items()}
        measure = f"coordax: call, {n} variables to a Dataset"
        yield calls.against_dict(measure, jax.jit(calls.doubled), [fields], n)


def xarray_jax() -> Iterator[Row]:
    import xarray_jax  # noqa: F401

    for n in (13, 100):
        measure = f"xarray-jax (PyPI): call, {n} variables to a Dataset"
        yield calls.against_dict(measure, jax.jit(calls.doubled), [calls.dataset(calls.raw(n))], n)
