"""What xjax costs code that does not use it. This must start before xjax is imported."""

import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from benchmarks.timing import Row, clock

_IMPORTS = """
import time
start = time.perf_counter()
import jax, xarray
middle = time.perf_counter()
import xjax
print(time.perf_counter() - start, middle - start)
"""


def importing() -> Iterator[Row]:
    # The first run writes the bytecode that an installed package has.
    with tempfile.TemporaryDirectory() as cache:
        settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": cache}
        runs = [
            subprocess.check_output([sys.executable, "-c", _IMPORTS], env=settings).split()
            for _ in range(8)
        ]
    times = [(float(both), float(without)) for both, without in runs[1:]]
    mine, theirs = (statistics.median(each) for each in zip(*times, strict=True))
    yield Row("import xjax", mine, theirs, statistics.median(a / b for a, b in times), 1.1)


def _definitions() -> dict[tuple[Any, str], Any]:
    modules = [module for name, module in sys.modules.items() if name.startswith("xarray.")]
    classes = {
        x
        for m in modules
        for x in vars(m).values()
        if isinstance(x, type) and x.__module__.startswith("xarray.")
    }
    return {(owner, name): x for owner in (*modules, *classes) for name, x in vars(owner).items()}


def small_operations(has_dynamic_rows: bool) -> Iterator[Row]:
    """xjax's changes to xarray are switched off and on in turn, so that one process times both."""
    array = xr.DataArray(np.ones((4, 5)), {"x": np.arange(4), "y": np.arange(5.0)}, name="a")
    dataset = xr.Dataset({"a": array, "b": array})
    long = xr.DataArray(np.ones(10_000), {"x": np.arange(10_000)})
    labels = long.x.values.tolist()
    operations = {
        "a + a": lambda: array + array,
        "a * 2": lambda: array * 2,
        "np.sqrt(a)": lambda: np.sqrt(array),
        "a.mean('x')": lambda: array.mean("x"),
        "a.isel(x=0)": lambda: array.isel(x=0),
        "a.sel(x=1)": lambda: array.sel(x=1),
        "a.where(a > 0)": lambda: array.where(array > 0),
        "ds.mean()": lambda: dataset.mean(),
        "a.weighted(w).mean()": lambda: array.weighted(array.y).mean(),
        "sel of a list": lambda: long.sel(x=labels),
        "isin of a list": lambda: long.isin(labels),
        "concat": lambda: xr.concat([array, array], "z"),
    }
    for operation in operations.values():
        operation()
    assert "xjax" not in sys.modules
    before = _definitions()
    import xjax

    if has_dynamic_rows:  # which are installed when labels are first dynamic, as in training
        xjax.jit(abs, dynamic="x").eval_shape(array)

    changed = {key: x for key, x in _definitions().items() if before.get(key, x) is not x}
    inherited = [
        key
        for key in _definitions()
        if key not in before and hasattr(getattr(*key), "__wrapped__") and isinstance(key[0], type)
    ]
    changed |= {key: vars(key[0])[key[1]] for key in inherited}

    def timed(operation: Any, with_xjax: bool) -> float:
        for key, routed in changed.items():
            if with_xjax or key in before:
                setattr(*key, routed if with_xjax else before[key])
            elif key[1] in vars(key[0]):
                delattr(*key)
        clock(lambda: operation() is None, 20)
        return clock(lambda: [operation() for _ in range(100)] and None) / 100

    for name, operation in operations.items():
        times = [(timed(operation, True), timed(operation, False)) for _ in range(61)]
        mine, theirs = (statistics.median(each) for each in zip(*times, strict=True))
        title = f"NumPy-backed `{name}`" + ", after dynamic labels" * has_dynamic_rows
        yield Row(title, mine, theirs, statistics.median(a / b for a, b in times), 1.05)
