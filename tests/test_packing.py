import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, weather

DATA = weather().assign(station=("time", list("abcdefghij")))
KEEP = ("time", "lat", "lon")


def test_channels_go_by_name_and_variables_are_broadcast():
    packed, _ = xjax.pack(DATA, keep=KEEP)
    height = np.broadcast_to(DATA.height.values[..., None], (10, 4, 6, 1))
    levels = [DATA[name].transpose(*KEEP, "level").values for name in ("sst", "temp", "wind")]
    np.testing.assert_allclose(packed, np.concatenate([height, *levels], -1), rtol=1e-6)


def test_how_a_file_was_written_makes_no_difference():
    rewritten = DATA[["height", "temp", "sst", "wind"]].transpose()
    np.testing.assert_array_equal(xjax.pack(DATA, "lat")[0], xjax.pack(rewritten, "lat")[0])


def test_the_way_back_restores_labels_order_and_float_dtypes():
    def round_trip(d):
        packed, unpack = xjax.pack(d, KEEP)
        return unpack(packed)

    assert_same(jax.jit(round_trip)(DATA), DATA)
    mixed = xjax.to_jax(DATA).assign(wind=xjax.to_jax(DATA.wind, "bfloat16"))
    assert round_trip(mixed).dtypes == mixed.dtypes
    gradient = xjax.grad(lambda d: round_trip(d).height.sum())(DATA)
    assert (gradient.height == 1).all() and not gradient.wind.any()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="keep has 'batch'"):
        xjax.pack(DATA)
    with pytest.raises(ValueError, match=r"\(10, 4, 6, 10\)"):
        xjax.pack(DATA, KEEP)[1](np.ones((10, 6, 4, 10)))
    with pytest.raises(ValueError, match="no numeric"):
        xjax.pack(xr.Dataset({"id": ("x", ["a"])}), "x")
