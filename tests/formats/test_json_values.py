"""Numbers and dates as other programs write them in JSON."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from xjax._formats.export import labels_from_bytes, labels_to_bytes

HUGE = 123456789012345678901234567890


def read(data, **more):
    return xjax.io.from_json(json.dumps({"dims": ["x"], "data": data, **more}))


def test_integers_of_any_size_stay_exact():
    assert read([1], attrs={"id": HUGE}).id == HUGE
    for data in ([HUGE, 1], [2**63, -1], [2**53 + 1, None], [2**64 - 1]):
        assert read(data).values.tolist()[0] == data[0]


@pytest.mark.parametrize(
    "text",
    [
        "[1e300]",
        "[[1], [-1e999]]",
        '{"dims": [], "data": 1, "attrs": {"a": 1e999}}',
        f"[{HUGE}]",
        f"[0.5, {10**400}]",
        "9" * 5000,
    ],
    ids=lambda text: text[:20],
)
def test_a_number_that_does_not_fit_is_refused(text):
    with pytest.raises(ValueError, match=r"^At "):
        xjax.io.from_json(text)


def test_infinity_that_is_spelled_out_is_read():
    assert xjax.io.from_json('[Infinity, -Infinity, "Infinity"]').tolist() == [
        np.inf,
        -np.inf,
        np.inf,
    ]


@pytest.mark.parametrize(
    "ending",
    ["06:00:00.000Z", "06:00Z", "06:00:00+00:00", "11:30:00+0530", "01:00:00.000000000-05"],
)
def test_a_timestamp_with_a_zone_is_a_date_in_utc(ending):
    dates, want = [f"2024-01-01T{ending}"], np.datetime64("2024-01-01T06")
    assert read([1], coords={"x": {"dims": ["x"], "data": dates}}).x.values[0] == want
    typed = {"dtype": "datetime64[s]", "shape": [1], "data": dates}
    assert xjax.io.from_json(json.dumps(typed))[0] == want


def test_an_empty_array_with_a_huge_axis_is_read():
    # Walking its rows would take many minutes.
    empty = {"dtype": "float32", "shape": [2**31 - 1, 9, 0], "data": []}
    assert xjax.io.from_json(json.dumps(empty)).shape == (2**31 - 1, 9, 0)


def test_an_array_past_protobufs_limit_is_refused():
    large = np.broadcast_to(np.float32(0), (2**29,))
    for obj in (large, xr.DataArray(large)):
        with pytest.raises(ValueError, match="less than 2 GiB"):
            xjax.io.to_protobuf(obj)


def test_the_limit_on_bytes_counts_bytes_and_not_items():
    with pytest.raises(ValueError, match="max_bytes"):
        xjax.io.from_json(memoryview(b"[1,2,3] ").cast("I"), max_bytes=4)


def test_exported_labels_without_the_frequencies_of_levels_still_match():
    coords = {"time": pd.date_range("2020", periods=2), "x": [0, 1]}
    stacked = xr.DataArray(jnp.ones((2, 2)), coords).stack(cell=["time", "x"])
    labels, other = (jax.tree.structure(x).node_data()[1] for x in (stacked, stacked[::-1]))
    tree = json.loads(labels_to_bytes(labels))
    assert labels_from_bytes(json.dumps(tree).encode()) == labels
    del tree["all_frequencies"]
    assert [each.pop("freq") for each in tree["nodes"][0]["variables"] if "freq" in each] == ["D"]
    as_released = labels_from_bytes(json.dumps(tree).encode())
    assert labels == as_released and as_released == labels and other != as_released
