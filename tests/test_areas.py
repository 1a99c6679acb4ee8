"""`weights.area` against closed forms, Girard's theorem and Gaussian quadrature."""

import pathlib

import iris_sample_data
import jax
import numpy as np
import pytest
import xarray as xr
from scipy.spatial.transform import Rotation

import xjax
from xjax.weights import area

SAMPLES = pathlib.Path(iris_sample_data.path)


def sample(name, **options):
    return xr.load_dataset(next(SAMPLES.rglob(name)), decode_times=False, **options)


def assert_weights(obj, areas, rtol=1e-6, atol=0):
    """Eagerly, and under jit once the grid is among the labels."""
    want = np.asarray(areas) / np.asarray(areas).mean()
    np.testing.assert_allclose(area(obj), want, rtol, atol)
    labelled = obj.set_coords(set(obj) - {"t", "ice"}) if isinstance(obj, xr.Dataset) else obj
    np.testing.assert_allclose(jax.jit(area)(labelled), want, max(rtol, 2e-4), atol + 1e-6)


def vectors(lat, lon):
    lat, lon = np.deg2rad(np.asarray(lat, float)), np.deg2rad(np.asarray(lon, float))
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)


def by_girard(lat, lon):
    """A convex polygon's angles add up to more than in the plane, by its area."""
    corners = vectors(lat, lon)
    sides = [np.cross(corners, np.roll(corners, step, -2)) for step in (1, -1)]
    angles = np.arctan2(np.linalg.norm(np.cross(*sides), axis=-1), (sides[0] * sides[1]).sum(-1))
    return angles.sum(-1) - (corners.shape[-2] - 2) * np.pi


def tilted(lat, lon, angles=(20, 75, 170)):
    """The same points after a turn of the globe, which takes them over a pole and the date line."""
    points = vectors(lat, lon) @ Rotation.from_euler("zyz", angles, degrees=True).as_matrix()
    return np.rad2deg([np.arcsin(points[..., 2]), np.arctan2(points[..., 1], points[..., 0])])


def curvilinear():
    lon, lat = np.meshgrid(np.linspace(0, 360, 37), np.linspace(-60, 60, 25))
    lat, lon = (np.stack([x[:-1, :-1], x[:-1, 1:], x[1:, 1:], x[1:, :-1]], -1) for x in (lat, lon))
    centres, corners = tilted(lat.mean(-1), lon.mean(-1)), tilted(lat, lon)
    grid = xr.Dataset(
        {"a": (("j", "i", "k"), corners[0]), "b": (("j", "i", "k"), corners[1])},
        {
            "lat": (("j", "i"), centres[0], {"bounds": "a"}),
            "lon": (("j", "i"), centres[1], {"bounds": "b"}),
        },
    )
    return grid.assign(t=grid.lat.variable * 0), by_girard(lat, lon)


def in_radians(grid):
    turned = {k: np.deg2rad(grid[k].variable) for k in ("a", "b", "lat", "lon")}
    for name in "lat", "lon":
        turned[name].attrs = grid[name].attrs | {"units": "radian"}
    return grid.assign(turned)


SPELLINGS = {
    "plain": lambda grid: grid,
    "decoded": lambda grid: xr.decode_cf(grid, decode_coords="all"),
    "clockwise": lambda grid: grid.isel(k=[3, 2, 1, 0]),
    "row_by_row": lambda grid: grid.isel(k=[0, 1, 3, 2]),
    "a_corner_twice": lambda grid: grid.isel(k=[0, 1, 2, 3, 3]),
    "padded": lambda grid: grid.pad(k=(0, 2)),
    "corners_first": lambda grid: grid.transpose("k", ...),
    "from_0_to_360": lambda grid: grid.assign(b=grid.b % 360),
    "radians": in_radians,
    "joined_along_time": lambda grid: xr.concat([grid] * 3, "time", data_vars="all"),
    "other_names": lambda grid: grid.rename(lat="TLAT", lon="TLONG"),
    "among_the_data": lambda grid: grid.reset_coords(),
    "beside_an_area_of_ice": lambda grid: grid.assign(ice=grid.t.assign_attrs(units="m2")),
    "an_absent_measure": lambda grid: grid.assign(t=grid.t.assign_attrs(cell_measures="area: no")),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_corners_give_the_cells_however_they_are_stored(name):
    grid, areas = curvilinear()
    assert_weights(SPELLINGS[name](grid), areas)


def test_without_corners_or_with_stale_ones_the_centres_serve():
    grid, areas = curvilinear()
    assert_weights(grid.t, areas, rtol=0.02)
    assert_weights(grid.assign(a=grid.a.variable.roll(j=7), b=grid.b * 0.5), areas, rtol=0.02)


@pytest.mark.parametrize("fill", [np.nan, 1e20, -999])
def test_a_cell_with_no_position_gets_no_weight_and_spares_its_neighbours(fill):
    grid, areas = curvilinear()
    grid.lat[10, 4], areas[10, 4] = fill, 0
    assert_weights(grid.t, areas, rtol=0.02)


def test_a_cell_that_has_shrunk_to_a_line_or_a_point_gets_its_area_from_the_centres():
    grid, areas = curvilinear()
    for name in "ab":
        grid[name][0, 0], grid[name][0, 1] = (
            grid[name].values[0, 0, 0],
            grid[name].values[0, 1, [0, 0, 2, 2]],
        )
    assert_weights(grid, areas, rtol=0.02)


@pytest.mark.filterwarnings("ignore:Variable.*referenced in cell_measures")
@pytest.mark.parametrize("decode_coords", [True, "all"])
@pytest.mark.parametrize("measures", ["area: size", "volume: absent area: areacello"])
def test_cell_measures_come_first_and_land_gets_none(measures, decode_coords):
    grid, areas = curvilinear()
    sizes = np.where(areas > areas.mean(), 5.0, np.nan)
    grid[measures.split()[-1]] = ("j", "i"), sizes, {"units": "km2"}
    grid.t.attrs["cell_measures"] = measures
    grid = xr.decode_cf(grid, decode_coords=decode_coords)
    assert_weights(grid, np.nan_to_num(sizes))
    np.testing.assert_allclose(area(grid, lat="lat"), areas / areas.mean())


@pytest.mark.parametrize(
    ("lon", "widths"),
    [
        ([0, 90, 180, 270], [1, 1, 1, 1]),
        ([0, 90, 180, 270, 360], [1, 2, 2, 2, 1]),
        ([350, 355, 0, 10], [5, 5, 7.5, 10]),
        ([175, 179, -177, -171], [4, 4, 5, 6]),
        ([0, 60, 180, 280], [70, 90, 110, 90]),
        ([7], [1]),
    ],
)
def test_a_rectilinear_grid_has_bands_times_widths(lon, widths):
    bands = -np.diff(np.sin(np.deg2rad([90, 65, 45, 35])))
    grid = xr.Dataset(coords={"Latitude": [80, 50, 40], "longitude": lon})
    assert_weights(grid, np.outer(bands, widths))
    xr.testing.assert_identical(area(grid).coords.to_dataset(), grid)


def test_the_bounds_of_longitudes_may_cross_the_date_line():
    bounds = {"lon_bnds": (("lon", "nv"), [[170.0, 175], [175, -170], [-170, -160]])}
    grid = xr.Dataset(bounds, {"lat": 10, "lon": [172, -178, -165]})
    assert_weights(grid, [5, 15, 10])


def test_a_rotated_grid_goes_by_its_own_axes_and_agrees_with_its_true_positions():
    grid = sample("rotated_pole.nc")
    cosines = np.cos(np.deg2rad(grid.grid_latitude)).broadcast_like(grid.air_pressure_at_sea_level)
    assert_weights(grid, cosines, rtol=1e-4)
    lat, lon = tilted(*xr.broadcast(grid.grid_latitude, grid.grid_longitude))
    true = xr.Dataset(coords={"lat": (("y", "x"), lat), "lon": (("y", "x"), lon)})
    assert_weights(true, cosines, rtol=1e-3)


def test_a_stereographic_image_has_the_areas_that_its_scale_gives():
    image = sample("toa_brightness_stereographic.nc")
    assert_weights(image, (1 + np.sin(np.deg2rad(image.lat))) ** 2, rtol=5e-3)


@pytest.mark.parametrize("decode_coords", [True, "all"])
@pytest.mark.parametrize("name", ["orca2_votemper.nc", "nemo_1m_20150101*"])
def test_a_tripolar_ocean(name, decode_coords):
    ocean = sample(name)
    lat, lon = (ocean[ocean[x].bounds].values for x in ("nav_lat", "nav_lon"))
    weights = area(sample(name, decode_coords=decode_coords))
    assert weights.dims == ocean.nav_lat.dims and weights.min() >= 0
    field = ocean["votemper" if "orca2" in name else "tos"].notnull()
    sea = field.any(set(field.dims) - set(weights.dims)).values
    sea[-3:] = sea[:, :2] = sea[:, -2:] = False  # the fold and the halo
    ratios = weights.values[sea] / by_girard(lat[sea], lon[sea])
    assert sea.mean() > 0.4 and np.quantile(abs(ratios / np.median(ratios) - 1), 0.999) < 1e-6


def test_a_cubed_sphere_in_ugrid_on_its_faces_and_its_nodes():
    mesh = sample("mesh_C4_synthetic_float.nc")
    nodes = mesh.example_C4_face_nodes.values - 1
    areas = by_girard(mesh.example_C4_node_y.values[nodes], mesh.example_C4_node_x.values[nodes])
    assert areas.sum() == pytest.approx(4 * np.pi)
    assert_weights(mesh, areas)
    assert_weights(mesh.pad(Four=(0, 1), constant_values=-999), areas)
    assert list(xjax.losses.mse(mesh, mesh, weights=area(mesh)).per_variable) == ["synthetic"]
    on_nodes = mesh.assign(synthetic=mesh.example_C4_node_x.assign_attrs(location="node"))
    assert_weights(on_nodes, [areas[(nodes == i).any(1)].sum() for i in range(98)])


def points(lat, lon):
    return xr.Dataset(coords={"lat": ("cell", np.ravel(lat)), "lon": ("cell", np.ravel(lon))})


def test_a_reduced_gaussian_grid_has_the_weights_of_its_quadrature():
    sines, quadrature = np.polynomial.legendre.leggauss(32)
    counts = 20 + 4 * np.minimum(np.arange(32), np.arange(32)[::-1])
    lon = np.concatenate([np.arange(n) * 360 / n for n in counts])
    grid = points(np.repeat(np.rad2deg(np.arcsin(sines)), counts), lon)
    assert_weights(grid, np.repeat(quadrature / counts, counts), rtol=0.1)


def test_an_icosahedron_is_even_and_points_at_one_place_share_it():
    lat = [90, 90, -90, *np.rad2deg(np.arctan(0.5)) * (-1) ** np.arange(10)]
    assert_weights(points(lat, [0, 77, 0, *np.arange(10) * 36]), [0.5, 0.5, *[1] * 11])


RNG = np.random.default_rng(0)
REFUSED = {
    "stations": (points(RNG.uniform(35, 60, 200), RNG.uniform(-10, 30, 200)), "cover the globe"),
    "a_hemisphere": (points(RNG.uniform(0, 90, 500), RNG.uniform(0, 360, 500)), "cover the globe"),
    "the_equator": (points(np.zeros(9), np.arange(9) * 40), "cover the globe"),
    "two_points": (points([0, 10], [0, 10]), "cover the globe"),
    "projected": (xr.Dataset(coords={"y": [0, 1], "x": [0, 1]}), "lat= and lon="),
    "staggered": (xr.Dataset(coords={"lat_u": [0, 1], "lat_v": [0, 1]}), "several.*lat="),
    "beyond_a_pole": (xr.Dataset(coords={"lat": [0, 100], "lon": [0]}), "between -90 and 90"),
    "negative": (points([0], [0]).assign_coords(area=("cell", [-1.0])), "not negative"),
    "two_measures": (
        points([0], [0]).assign_coords(uarea=("cell", [1]), tarea=("cell", [1])),
        "several",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_has_no_areas_is_refused(name):
    grid, words = REFUSED[name]
    with pytest.raises(xjax.errors.XjaxError, match=words):
        area(grid)


def test_traced_corners_are_refused_with_the_fix_and_coords_need_no_callback():
    grid, _ = curvilinear()
    with pytest.raises(xjax.errors.UnsupportedError, match=r"(?s)'a' is traced.*set_coords"):
        jax.jit(area)(grid)
    assert "callback" not in jax.jit(area).lower(grid.set_coords(["a", "b"])).as_text()


def test_traced_measures_and_ends_of_axes_serve_and_get_no_gradient():
    grid, areas = curvilinear()
    grid = grid.drop_vars(["a", "b"]).assign(areacello=(("j", "i"), areas))
    gradient = jax.jit(xjax.grad(lambda d: d.t.weighted(area(d)).mean()))(grid)
    np.testing.assert_allclose(gradient.t, areas / areas.sum(), rtol=2e-4)
    assert not gradient.areacello.any()
    ends = {"lon_bnds": (("lon", "nv"), [[170.0, 175], [175, -170], [-170, -160]])}
    row = xr.Dataset(ends, {"lat": 10, "lon": [172, -178, -165]})
    np.testing.assert_allclose(jax.jit(area)(row), [0.5, 1.5, 1], rtol=1e-4)
    with pytest.raises(xjax.errors.UnsupportedError, match="'lon_bnds' is traced"):
        jax.jit(area)(row.assign_coords(lon=[170, 170.001, 170.002]))
