# ruff: noqa: E501
"""Equal treedefs mean that no xarray call can tell the labels apart, and the reverse."""

import collections
import dataclasses
import datetime
import decimal

import jax
import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.generated.objects import LABELS


@dataclasses.dataclass
class Settings:
    scale: object


def levels(order, unused=(), freq="D"):
    days = pd.date_range("2020", periods=2, freq="D")
    rows = [*order, *unused]
    codes = [[rows.index(x) for x in (10, 10, -10, -10)], [0, 1, 0, 1]]
    return pd.MultiIndex([rows, pd.DatetimeIndex(days, freq=freq)], codes, names=["row", "day"])


def days(**options):
    return pd.date_range("2020", periods=4, **options)


# Each family holds values that are equal, or nearly so, and yet can be told apart.
INDEXES = [
    [lambda: levels([10, -10]), lambda: levels([-10, 10]), lambda: levels([10, -10], [5]), lambda: levels([10, -10], freq=None)],
    [days, lambda: days(freq="24h"), lambda: pd.DatetimeIndex(days().values)],
    [lambda: days(tz="UTC"), lambda: days(tz="UTC").tz_convert("Asia/Tokyo"), lambda: pd.DatetimeIndex(days(tz="UTC"), freq=None)],
    [lambda: np.arange(4), lambda: np.arange(4.0), lambda: np.arange(4, dtype="f4"), lambda: np.r_[-0.0, 1, 2, 3]],
    [lambda: pd.CategoricalIndex(list("abab")), lambda: pd.CategoricalIndex(list("abab"), ["b", "a"]), lambda: pd.CategoricalIndex(list("abab"), ordered=True), lambda: list("abab")],
    [lambda: pd.interval_range(0, 4), lambda: pd.interval_range(0, 4, closed="left")],
    [lambda calendar=x: xr.date_range("2020", periods=4, calendar=calendar, use_cftime=True) for x in ("noleap", "360_day")],
    [lambda make=x: make(4) for x in LABELS.values() if x],
]  # fmt: skip
ATTRS = [
    [lambda: 0, lambda: 0.0, lambda: -0.0, lambda: False, lambda: np.float32(0), lambda: np.float32(-0.0), lambda: 0j, lambda: complex(0, -0.0)],
    [lambda: pd.Timestamp("2020", tz="UTC"), lambda: pd.Timestamp("2020-01-01 09:00", tz="Asia/Tokyo"), lambda: pd.Timestamp("2020", tz="UTC").as_unit("ms"), lambda: datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)],
    [lambda: xr.DataArray(1.0, attrs={"units": "m"}), lambda: xr.DataArray(1.0, attrs={"units": "km"}), lambda: xr.DataArray(1, attrs={"units": "m"}), lambda: xr.DataArray(1.0, name="a")],
    [lambda: {1: 0}, lambda: {1.0: 0}, lambda: {1}, lambda: {True}, lambda: frozenset({1}), lambda: collections.OrderedDict({1: 0})],
    [lambda: Settings(1), lambda: Settings(1.0), lambda: decimal.Decimal("1.0"), lambda: decimal.Decimal("1.00")],
    [lambda: pd.Series([1], name="a"), lambda: pd.Series([1], name="b"), lambda: np.ones(1), lambda: np.ones(1, int)],
]  # fmt: skip
NAMES = [[lambda: 1, lambda: 1.0, lambda: True, lambda: "1"]]


def build(index, attr, name, attr_is_on_coord):
    labels = index()
    is_stacked = isinstance(labels, pd.MultiIndex)
    coords = xr.Coordinates.from_pandas_multiindex(labels, "x") if is_stacked else {"x": labels}
    dataset = xr.Dataset({name(): ("x", np.ones(4, "float32"))}, coords)
    (dataset.x if attr_is_on_coord else dataset).attrs["note"] = attr()
    return dataset


def observed(dataset):
    """What xarray's calls show of the labels."""
    index = dataset.indexes["x"]
    parts = index.levels if isinstance(index, pd.MultiIndex) else [index]
    notes = [each.attrs.get("note") for each in (dataset, dataset.x)]
    return [
        repr(list(dataset)),
        repr(list(index)),
        repr(dataset.x.dtype),
        [(repr(list(x)), repr(x.dtype), repr(getattr(x, "freq", None))) for x in parts],
        [(type(x), repr(x), getattr(x, "unit", None)) for x in notes],
    ]


@settings(max_examples=300)
@given(st.data())
def test_treedefs_are_equal_exactly_if_the_labels_look_the_same(data):
    families = [
        data.draw(st.sampled_from(each)) for each in (INDEXES, ATTRS, NAMES, [[False, True]])
    ]
    recipe = [data.draw(st.sampled_from(family)) for family in families]
    changed = data.draw(st.integers(0, len(families) - 1))
    other = [
        *recipe[:changed],
        data.draw(st.sampled_from(families[changed])),
        *recipe[changed + 1 :],
    ]
    left, right = build(*recipe), build(*other)
    (leaves, treedef), other_treedef = jax.tree.flatten(left), jax.tree.structure(right)
    assert (treedef == other_treedef) == (observed(left) == observed(right))
    assert observed(treedef.unflatten(leaves)) == observed(left)


def test_a_datasets_order_of_dims_crosses_a_transform():
    dataset = xr.Dataset({"v": (("a", "b"), np.ones((2, 3)))}).transpose("b", "a")
    assert list(jax.jit(lambda d: d)(dataset).dims) == list(dataset.dims)
