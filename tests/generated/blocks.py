"""One step of a chain on blocks of lazy data, where it must be right or refused."""

import re

import jax
import numpy as np
import xarray as xr

import xjax
from tests.generated.oracle import evaluate, in_64_bits, judge, partner, resolution, variables_of

REFUSED = re.compile(
    "cannot run on blocks|has changed the size of|to join (them|blocks) by|not numbers to be added"
)


def chunked(obj, rng):
    """`obj`, with its data cut at up to two places along some of its dims."""
    chunks = {}
    for dim in rng.sample(list(obj.dims), min(rng.choice([1, 1, 2]), len(obj.dims))):
        size = obj.sizes[dim]
        seams = rng.sample(range(1, size), min(rng.choice([1, 2]), size - 1)) if size else []
        chunks[dim] = tuple(np.diff([0, *sorted(seams), size]).tolist())
    lazy = {
        name: x.chunk({dim: sizes for dim, sizes in chunks.items() if dim in x.dims}).data
        for name, x in variables_of(obj).items()
    }
    return obj.copy(data=lazy if isinstance(obj, xr.Dataset) else lazy[None]), chunks


def attempt(run):
    try:
        return run().compute(scheduler="sync")
    except Exception as error:
        return error


def assert_same_total(got, want, inputs):
    for name, theirs in variables_of(want).items():
        values = in_64_bits(theirs.values * 1.0)
        eps = resolution(theirs, *variables_of(inputs.a).values())
        given = (abs(in_64_bits(x.values * 1.0)) for x in variables_of(inputs.a).values())
        sizes = np.concatenate([abs(values).ravel(), *(each.ravel() for each in given)])
        if np.isfinite(values).all() and np.isfinite(sizes).all():
            # A sum has its labels in sorted order, and each only once.
            mine, indexes = variables_of(got)[name].values, (got.indexes, want.indexes)
            is_aligned = all(x.equals(indexes[0].get(k)) for k, x in indexes[1].items())
            pair = (mine, values) if is_aligned else (mine.sum(), values.sum())
            np.testing.assert_allclose(*pair, rtol=0, atol=64 * eps * sizes.sum())


def check_in_blocks(step, inputs, whole, rng):
    """Run a step whose result on the whole is `whole`. It gives the verdicts."""
    data, chunks = chunked(inputs.a, rng)

    def f(a, b):
        outcome = evaluate(step.source, inputs._replace(a=a), b)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def is_refused(outcome):
        return isinstance(outcome, xjax.errors.XjaxError) and REFUSED.search(str(outcome))

    try:
        # A spline that SciPy would spoil with a NaN from another series is spared in blocks.
        has_gaps = any((x.values != x.values).any() for x in variables_of(inputs.a).values())
        if has_gaps and re.search(r"interp\(.*(cubic|quadratic)", step.source):
            return ["spared in blocks"]
        if isinstance(jitted := attempt(lambda: jax.jit(f)(inputs.a, partner(inputs))), Exception):
            return ["refused under jit"]
        mapped = attempt(lambda: xjax.dask.map_blocks(f, data, partner(inputs)))
        verdicts = ["refused in blocks" if is_refused(mapped) else judge(step, inputs, mapped)]
        # xarray cannot join stacked indexes that have zoned dates or categories.
        dtypes = (x.dtype for x in whole.coords.values() if "stack(" in step.source)
        is_on_jax = all(isinstance(x.data, jax.Array) for x in variables_of(jitted).values())
        # Its quantile over no dims can have a coord along a dim that it lacks, and is then no term.
        is_sound = all(set(x.dims) <= set(whole.dims) for x in whole.coords.variables.values())
        if is_on_jax and is_sound and all(isinstance(each, np.dtype) for each in dtypes):
            summed = attempt(lambda: xjax.dask.sum_blocks(f, data, partner(inputs)))
            if isinstance(summed, Exception) and not is_refused(summed):
                raise AssertionError(f"sum_blocks raises {summed!r}") from summed
            if not is_refused(summed):
                assert_same_total(summed, whole, inputs)
            verdicts.append("sum refused in blocks" if is_refused(summed) else "sum agrees")
        return verdicts
    except AssertionError as error:
        error.add_note(f"in the chunks {chunks}")
        raise
