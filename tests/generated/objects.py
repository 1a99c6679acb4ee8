"""Drawing the objects that chains start from."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

DTYPES = [
    *("float32", "float32", "float32", "float16", "bfloat16", "complex64"),
    *("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"),
]
# Few shapes, so that JAX can reuse what it has compiled for single operations. In float32,
# 41 * (1 / 41) is not 1.
SHAPES = [(6,), (6,), (6, 2), (6, 2), (2, 6), (1,), (1, 2), (0,), (0, 2), (41,)]
# Most of these are also the names of arguments, in xarray or in xjax.
DIM_NAMES = ["x", "method", "original", "obj", "dataset", "variable", "function", "axes", "dim"]


def _continued(pattern, size, period):
    return np.resize(pattern, size) + np.arange(size) // len(pattern) * period


def _stacked(size):
    rows = _continued([10, -10, 0], max(3, -(-size // 2)), 30)
    return pd.MultiIndex.from_product([rows, ["p", "q"]], names=["row", "col"])[:size]


def _uneven(size):
    return _continued([0.0, 1.0, 2.5, 3.0, 7.0, 8.0], size, 9)


LABELS = {
    "uneven": _uneven,
    "integers": lambda size: np.arange(size) * 10,
    "descending": lambda size: _uneven(size)[::-1],
    "unsorted": lambda size: _continued([3, 0, 5, 1, 8, 4], size, 9),
    "repeated": lambda size: _continued([0, 0, 1, 2, 2, 2], size, 3),
    "absent": None,
    "text": lambda size: np.array(
        [c * (1 + i // 6) for i, c in enumerate("badcfe" * 7)][:size], str
    ),
    "dates": lambda size: pd.date_range("2020-01-20", periods=size, freq="9D"),
    "minutes": lambda size: pd.date_range("2020-01-20", periods=size, freq="min"),
    "zoned": lambda size: pd.date_range("2020-03-27", periods=size, tz="Europe/Berlin"),
    "cftime": lambda size: xr.date_range(
        "2020-01-20", periods=41, freq="9D", calendar="360_day", use_cftime=True
    )[:size],
    "categories": lambda size: pd.CategoricalIndex(list("cabacb" * 7)[:size], list("cbad")),
    "stacked": _stacked,
    "unix_seconds": lambda size: 1_700_000_000 + 60 * np.arange(size),
    "julian_days": lambda size: 2459000.5 + np.arange(size) / 24,
    "float_seconds": lambda size: 1.7e9 + 7.3 * _uneven(size),
    "years": lambda size: 2000 + np.arange(size) / 12,
    "tenths": lambda size: np.arange(size) * 0.1,
}
FLOAT_VALUES = [
    *("plain", "ties", "tenths", "offset", "huge_beside_tiny"),
    *("gaps", "many_gaps", "bunched_gaps", "infinities"),
]


def _floats(rng, shape, dtype, kind):
    plain, is_float16 = rng.normal(size=shape) * 3, dtype == "float16"
    if kind in ("gaps", "many_gaps"):
        return np.where(rng.random(shape) < (0.25 if kind == "gaps" else 0.7), np.nan, plain)
    if kind == "bunched_gaps":  # a few cells in a row are all that is left, as at a new station
        cells = np.indices(np.atleast_1d(shape))[0]
        start = rng.choice([0, max(len(cells) - 4, 0), len(cells) // 2])
        return np.where((cells >= start) & (cells < start + 4), plain + 100, np.nan)
    if kind == "tenths":
        return np.round(plain / 6, 1)
    if kind == "infinities" and dtype != "complex64":
        special = rng.choice([np.inf, np.inf, -np.inf, np.nan], shape)
        return np.where(rng.random(shape) < 0.4, special, plain)
    if kind == "huge_beside_tiny":
        return plain * rng.choice([20, 1, 1e-2] if is_float16 else [1e16, 1, 1e-6], shape)
    if kind == "offset":
        return plain + (1e5 if dtype in ("float32", "complex64") else 100)
    return np.round(plain / 2) if kind == "ties" else plain


def values(seed, shape, dtype, kind):
    """Seeded values. For integers, the wilder kinds reach the ends of the dtype's range."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(shape) < 0.5
    if "int" in dtype:
        limits = np.iinfo(dtype)
        small = rng.integers(max(limits.min, -3), 5, shape)
        if kind == "offset":
            return (small + limits.max // 2).astype(dtype)
        if kind in ("infinities", "huge_beside_tiny"):
            ends = rng.choice([limits.min, limits.max, limits.max - 1], shape)
            return np.where(rng.random(shape) < 0.5, ends, small).astype(dtype)
        return small.astype(dtype)
    real = _floats(rng, shape, dtype, kind)
    if dtype == "complex64":
        real = real + 1j * np.round(rng.normal(size=shape) * 2)
    return real.astype(jnp.dtype(dtype))


def _coords(dim, size, kind):
    if kind == "stacked":
        return xr.Coordinates.from_pandas_multiindex(_stacked(size), dim)
    return {} if kind == "absent" else {dim: (dim, LABELS[kind](size), {"axis": "X"})}


def make(dims, shape, labels, dtypes, kind, seed):
    """A DataArray for one dtype, and a Dataset for two. Its second variable has only one dim."""
    array = xr.DataArray(values(seed, shape, dtypes[0], kind), dims=dims, name="v")
    array.attrs["units"] = "K"
    for dim, size, each in zip(dims, shape, labels, strict=True):
        array = array.assign_coords(_coords(dim, size, each))
    array = array.assign_coords(height=(dims[0], np.arange(shape[0]) * 2.0), run=7)
    if len(dtypes) == 1:
        return array
    second = xr.Variable(dims[-1:], values(seed + 1, shape[-1:], dtypes[1], kind))
    return array.to_dataset().assign(u=second).assign_attrs(title="both")


CHANGES = ["moved", "moved", "reversed", "rolled"]


def relabelled(obj, change):
    """`obj` with other labels of the same kind along each dim, and the same data."""
    for dim, size in obj.sizes.items() if change != "none" else ():
        order = np.arange(size)
        order = {"moved": order, "reversed": order[::-1], "rolled": np.roll(order, 1)}[change]
        coords = obj.isel({dim: order}).coords
        obj = obj.drop_vars([k for k in coords if dim in coords[k].dims]).assign_coords(coords)
    for name, coord in obj.coords.items() if change == "moved" else ():
        labels = coord.to_index() if coord.ndim == 1 else pd.Index([])
        is_ordered = labels.dtype.kind in "ifM" or isinstance(labels, xr.CFTimeIndex)
        if is_ordered and len(labels) > 1 and len(obj.xindexes.get_all_coords(name, "ignore")) < 2:
            moved = labels + 3 * (labels.max() - labels.min())
            obj = obj.assign_coords({name: (coord.dims, moved, coord.attrs)})
    return obj


def draw_description(pick):
    """The arguments of `make`."""
    shape = pick(SHAPES)
    return {
        "dims": (pick(DIM_NAMES), "y")[: len(shape)],
        "shape": shape,
        "labels": (pick(list(LABELS)), pick(["uneven", "absent", "descending"]))[: len(shape)],
        "dtypes": [pick(DTYPES) for _ in range(pick([1, 1, 1, 1, 2]))],
        "kind": pick(FLOAT_VALUES),
        "seed": pick(range(1000)),
    }
