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


def extratropics(step=5.0, dropped=lambda lat: abs(lat) < 30):
    lat = np.arange(-90 + step / 2, 90, step)
    lat = lat[~dropped(lat)]
    bounds = np.c_[lat - step / 2, lat + step / 2]
    areas = np.diff(np.sin(np.deg2rad(bounds)))[:, 0]
    coords = {"lat": ("lat", lat, {"bounds": "lat_bnds"})}
    return xr.Dataset({"lat_bnds": (("lat", "nv"), bounds)}, coords), areas / areas.mean()


@pytest.mark.parametrize(
    "dropped",
    [
        lambda lat: abs(lat) < 30,
        lambda lat: lat == 12.5,
        lambda lat: (lat > 0) & (lat < 85),
        lambda lat: abs(abs(lat) - 45) > 10,
    ],
)
def test_cells_do_not_stretch_across_a_gap(dropped):
    grid, want = extratropics(dropped=dropped)
    np.testing.assert_allclose(xjax.weights.latitude(grid.drop_vars("lat_bnds")), want)


SPELLINGS = {
    "plain": lambda grid: grid,
    "descending": lambda grid: grid.isel(lat=slice(None, None, -1), nv=[1, 0]).sortby("lat"),
    "transposed": lambda grid: grid.transpose("nv", "lat"),
    "as_a_coord": lambda grid: grid.set_coords("lat_bnds"),
    "joined_along_time": lambda grid: xr.concat([grid, grid], "time", data_vars="all"),
    "decoded": lambda grid: xr.decode_cf(grid, decode_coords="all"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_bounds_give_the_cells_however_they_are_stored(name):
    edges = np.array([-90.0, -80, 0, 10])
    coords = {"lat": ("lat", [-85.0, -10, 5], {"bounds": "lat_bnds"})}
    grid = SPELLINGS[name](
        xr.Dataset({"lat_bnds": (("lat", "nv"), np.c_[edges[:-1], edges[1:]])}, coords)
    )
    areas = np.diff(np.sin(np.deg2rad(edges)))
    for weights in (xjax.weights.latitude, jax.jit(xjax.weights.latitude)):
        np.testing.assert_allclose(weights(grid), areas / areas.mean(), rtol=1e-5)


@pytest.mark.parametrize("name", ["bounds_lat", "walls"])
def test_bounds_whose_name_has_moved_to_the_encoding_count_under_jit(name):
    edges = np.array([-90.0, -10, 10, 90])
    coords = {"lat": ("lat", [-50.0, 0, 50], {"bounds": name})}
    grid = xr.Dataset({name: (("lat", "two"), np.c_[edges[:-1], edges[1:]])}, coords)
    grid = xr.decode_cf(grid.assign(t=("lat", [1.0, 2, 3])), decode_coords="all")
    areas = np.diff(np.sin(np.deg2rad(edges)))
    np.testing.assert_allclose(jax.jit(xjax.weights.latitude)(grid), areas / areas.mean(), 1e-6)


@pytest.mark.parametrize("weights", [xjax.weights.latitude, xjax.weights.area])
def test_a_globe_in_radians_without_units_is_refused(weights, recwarn):
    sines, quadrature = np.polynomial.legendre.leggauss(32)
    weights(xr.Dataset(coords={"lat": [-0.5, 0, 0.5]}))
    labelled = xr.Dataset(coords={"lat": ("lat", np.arcsin(sines), {"units": "Radians"})})
    np.testing.assert_allclose(weights(labelled), 16 * quadrature, rtol=0.07)
    assert not recwarn
    with pytest.raises(xjax.errors.XjaxError, match="radians"):
        weights(xr.Dataset(coords={"lat": np.arcsin(sines)}))


@pytest.mark.parametrize("units", ["bar", "dbar", "decibars", "atm", "hPa", "N m-2", "Torr"])
def test_pressure_is_known_by_its_units(units):
    grid = xr.Dataset(coords={"z": ("z", [1, 3], {"units": units})})
    np.testing.assert_allclose(xjax.weights.level(grid), [0.5, 1.5])


@pytest.mark.parametrize(
    ("attrs", "words"),
    [
        ({"units": "K"}, "is in K"),
        ({"units": "1", "positive": "Up"}, "rises with height"),
        ({"standard_name": "model_level_number"}, "is a model_level_number"),
    ],
)
def test_a_level_that_is_no_pressure_is_refused_unless_it_is_named(attrs, words):
    grid = xr.Dataset(coords={"level": ("level", [1, 3], attrs)})
    with pytest.raises(ValueError, match=f"(?s){words}.*dim='level'"):
        xjax.weights.level(grid)
    np.testing.assert_allclose(xjax.weights.level(grid, dim="level"), [0.5, 1.5])


def test_sigma_levels_stand_for_pressure():
    attrs = {"units": "1", "positive": "down", "standard_name": "atmosphere_sigma_coordinate"}
    grid = xr.Dataset(coords={"lev": ("lev", [0.25, 0.75], attrs)})
    np.testing.assert_allclose(xjax.weights.level(grid), [0.5, 1.5])


def test_bounds_that_do_not_enclose_the_points_are_passed_over():
    grid, want = extratropics()
    np.testing.assert_allclose(
        xjax.weights.latitude(grid.assign(lat_bnds=grid.lat_bnds + 20)), want
    )


def test_scattered_points_are_refused():
    stations = xr.Dataset(coords={"lat": ("station", [10, 50]), "lon": ("station", [3, 4])})
    with pytest.raises(ValueError, match=r"(?s)scattered points.*cell areas"):
        xjax.weights.latitude(stations)


def test_pressure_is_found_by_its_units_before_its_name_and_is_not_in_metres():
    heights = xr.Dataset(coords={"level": ("level", [10.0, 30], {"units": "m"})})
    with pytest.raises(ValueError, match="dim='level'"):
        xjax.weights.level(heights)
    np.testing.assert_allclose(xjax.weights.level(heights, dim="level"), [0.5, 1.5])
    numbered = xr.Dataset(coords={"level": [1, 2], "p0": ((), 1e5, {"units": "Pa"})})
    with pytest.raises(ValueError, match="counts in steps of 1"):
        xjax.weights.level(numbered)
    for grid in (heights, numbered):
        grid = grid.assign_coords(p=("level", [1000.0, 500], {"units": "hPa"}))
        np.testing.assert_allclose(xjax.weights.level(grid), [4 / 3, 2 / 3])


def test_log_pressure_gives_the_pressure_that_it_stands_for():
    attrs = {"standard_name": "atmosphere_ln_pressure_coordinate", "units": "1"}
    weights = xjax.weights.level(xr.Dataset(coords={"lev": ("lev", np.log([1, 2, 4]), attrs)}))
    np.testing.assert_allclose(weights, np.array([4, 2, 1]) * 3 / 7)


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        ([60, 90, 137], {"long_name": "model_level_number"}),
        ([1.0, 2.0, 3.0], {"standard_name": "hybrid_sigma_pressure", "units": "level"}),
        ([6.9, 6.2], {"long_name": "Log-pressure"}),
    ],
)
def test_what_numbers_the_levels_or_is_some_other_logarithm_is_refused(values, attrs):
    with pytest.raises(ValueError, match="not a pressure"):
        xjax.weights.level(xr.Dataset(coords={"level": ("level", values, attrs)}))
