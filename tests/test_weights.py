import jax
import numpy as np
import pytest
import scipy.integrate
import xarray as xr

import xjax

GRIDS = {
    "with_poles": ([-90, -30, 30, 90], [-90, -60, 0, 60, 90]),
    "without_poles": ([-60, 0, 60], [-90, -30, 30, 90]),
    "descending": ([80, 50, 40], [90, 65, 45, 35]),
    "regional": ([10, 11, 13], [9.5, 10.5, 12, 14]),
}


@pytest.mark.parametrize("name", GRIDS)
def test_latitude_weights_are_cell_areas_with_mean_one(name):
    points, edges = GRIDS[name]
    areas = np.abs(
        [scipy.integrate.quad(np.cos, *np.deg2rad(edges[i : i + 2]))[0] for i in range(len(points))]
    )
    weights = xjax.weights.latitude(xr.Dataset(coords={"lat": points}))
    xr.testing.assert_allclose(weights, xr.DataArray(areas / areas.mean(), {"lat": points}))


def test_order_radians_and_tracing_make_no_difference():
    points = np.array([10.0, 11, 13])
    want = xjax.weights.latitude(xr.Dataset(coords={"lat": points})).values
    np.testing.assert_allclose(
        xjax.weights.latitude(xr.Dataset(coords={"lat": points[[1, 2, 0]]})), want[[1, 2, 0]]
    )
    in_radians = xr.Dataset(coords={"lat": ("y", np.deg2rad(points), {"units": "radians"})})
    np.testing.assert_allclose(xjax.weights.latitude(in_radians), want)
    traced = jax.jit(lambda lat: xjax.weights.latitude(xr.Dataset(coords={"lat": ("y", lat)})))
    np.testing.assert_allclose(traced(points), want, rtol=1e-4)
    assert xjax.weights.latitude(xr.Dataset(coords={"lat": [5]})) == 1


@pytest.mark.parametrize(
    ("name", "attrs", "dim"),
    [("Latitude", {}, None), ("Y", {"units": "degree_north"}, None), ("row", {}, "row")],
)
def test_latitude_is_found_by_name_units_or_request(name, attrs, dim):
    array = xr.DataArray(
        np.ones((2, 3)), {name: (name, [0, 10], attrs), "lon": [1, 2, 3]}, (name, "lon")
    )
    assert xjax.weights.latitude(array, dim=dim).dims == (name,)


@pytest.mark.parametrize(
    ("coords", "words"),
    [
        ({"y": [0, 1]}, "dim="),
        ({"lat": [0, 100]}, "between -90 and 90"),
        ({"lat": ("cell", [0, 0, 1])}, "repeat"),
        ({"lat": (("y", "x"), np.ones((2, 2)))}, "curvilinear"),
    ],
)
def test_a_grid_that_has_no_such_weights_is_refused(coords, words):
    with pytest.raises(ValueError, match=words):
        xjax.weights.latitude(xr.Dataset(coords=coords))


def test_level_weights_are_pressure_over_its_mean():
    weights = xjax.weights.level(
        xr.Dataset(coords={"p": ("p", [1000, 500, 300], {"units": "hPa"})})
    )
    np.testing.assert_allclose(weights.sel(p=[300, 1000]), [0.5, 1000 / 600])
