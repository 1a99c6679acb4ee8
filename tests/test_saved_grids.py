"""Grids with the faults and the habits of published files give the weights of clean ones."""

import random

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.test_areas import assert_weights, by_girard, sample, tilted, vectors
from xjax.weights import area

NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}


def corners_of(edges):
    return np.stack(
        [edges[..., :-1, :-1], edges[..., :-1, 1:], edges[..., 1:, 1:], edges[..., 1:, :-1]], -1
    )


def ocean(turn=(0, 0, 0)):
    """A ring round the globe whose rows are uneven, with a smooth field; and its cells' areas."""
    share = np.linspace(-1, 1, 41)
    edges = np.meshgrid(55 * share + 15 * share**3, np.linspace(-180, 180, 73), indexing="ij")
    corners = list(map(corners_of, edges))
    (lat, lon), (ys, xs) = tilted(*(x.mean(-1) for x in corners), turn), tilted(*corners, turn)
    dims, points = ("j", "i"), vectors(lat, lon)
    variables = {"ys": ((*dims, "nv"), ys), "xs": ((*dims, "nv"), xs)}
    variables["t"] = (
        dims,
        points[..., 0] + 3 * points[..., 2] ** 2 + points[..., 1] * points[..., 2],
    )
    coords = {
        "lat": (dims, lat, NORTH | {"bounds": "ys"}),
        "lon": (dims, lon, EAST | {"bounds": "xs"}),
    }
    return xr.Dataset(variables, coords), by_girard(*corners)


def in_some_cells(grid, rng, name, change):
    if name not in grid.variables:
        return grid
    values = grid[name].transpose("j", "i", ...).values.copy()
    for _ in range(12):
        cell = rng.randrange(len(values)), rng.randrange(values.shape[1])
        values[cell] = change(values[cell])
    spoiled = grid[name].transpose("j", "i", ...).copy(data=values)
    return grid.assign({name: spoiled.transpose(*grid[name].dims).variable})


def shuffled_corners(grid, rng):
    if "ys" not in grid:
        return grid
    order = (
        np.random.default_rng(rng.randrange(99))
        .random(grid.ys.shape)
        .argsort(grid.ys.get_axis_num("nv"))
    )
    return grid.isel(nv=xr.DataArray(order, dims=grid.ys.dims).rename(nv="k")).rename(k="nv")


def with_longitudes(grid, change):
    names = [name for name in ("lon", "xs") if name in grid.variables]
    return grid.assign({x: grid[x].variable.copy(data=change(grid[x].values)) for x in names})


def folded(grid, rng):
    """The last row but one is there again, from right to left."""
    return xr.concat([grid, grid.isel(j=[-2], i=slice(None, None, -1))], "j")


# In the order in which they are applied.
FAULTS = {
    "halo added": lambda g, rng: g.isel(i=rng.choice([[71, *range(72), 0], [*range(72), 0, 1]])),
    "folded": folded,
    "rolled": lambda g, rng: g.roll(i=rng.randrange(72), roll_coords=True),
    "flipped": lambda g, rng: g.isel({rng.choice("ji"): slice(None, None, -1)}),
    "from 0 to 360": lambda g, rng: with_longitudes(g, lambda x: x % 360),
    "from -280 to 80": lambda g, rng: with_longitudes(g, lambda x: (x + 280) % 360 - 280),
    "float32": lambda g, rng: g.assign({k: x.astype("f4") for k, x in g.variables.items()}),
    "a corner lost": lambda g, rng: in_some_cells(g, rng, "ys", lambda x: [np.nan, *x[1:]]),
    "a corner astray": lambda g, rng: in_some_cells(
        g, rng, "xs", lambda x: x + np.array([0, 180, 0, 0])
    ),
    "corners of zeros": lambda g, rng: in_some_cells(g, rng, "xs", lambda x: 0 * x),
    "corners shuffled": shuffled_corners,
    "all corners lost": lambda g, rng: g.drop_vars(["ys", "xs"]),
    "transposed": lambda g, rng: g.transpose(),
    "along time": lambda g, rng: xr.concat([g, g], "time", data_vars="all", coords="all"),
    "decoded": lambda g, rng: xr.decode_cf(g, decode_coords="all" if "ys" in g else True),
}


def spoiled(seed):
    rng = random.Random(seed)
    grid, areas = ocean([rng.choice([0, 40, 90, 170]) for _ in range(3)])
    mean, chosen = np.average(grid.t, weights=areas), rng.sample(list(FAULTS), rng.randrange(1, 7))
    for name in (name for name in FAULTS if name in chosen):
        grid = FAULTS[name](grid, rng)
    return grid, mean, chosen


@pytest.mark.parametrize(
    "batch", [0, *(pytest.param(i, marks=pytest.mark.long) for i in range(1, 10))]
)
def test_a_spoiled_grid_gives_the_mean_of_the_clean_one(batch):
    for seed in range(100 * batch, 100 * batch + 100):
        grid, mean, faults = spoiled(seed)
        tolerance = 3e-3 if "all corners lost" in faults else 2e-4
        assert float(grid.t.weighted(area(grid)).mean()) == pytest.approx(mean, abs=tolerance), (
            seed,
            faults,
        )


def test_the_innermost_copy_of_a_cell_has_its_weight_also_among_measures():
    grid, areas = ocean()
    want = np.pad(areas, [(0, 0), (1, 1)])
    haloed = grid.assign(areacello=(("j", "i"), areas)).isel(i=[71, *range(72), 0])
    assert_weights(haloed.drop_vars("areacello"), want)
    assert_weights(haloed, want)
    np.testing.assert_allclose(jax.jit(area)(haloed), want / want.mean(), rtol=1e-5)


def test_a_centre_that_has_strayed_changes_no_area():
    grid, areas = ocean()
    grid.lon[:, 30] += 180
    assert_weights(grid, areas, rtol=0.02)
    assert_weights(grid.t, areas, rtol=0.02)


def test_many_cells_at_one_place_have_a_fill_value_for_a_position():
    grid, areas = ocean()
    grid.lat[5:9, 5:9] = grid.lon[5:9, 5:9] = areas[5:9, 5:9] = 0
    assert_weights(grid.t, areas, rtol=0.05)


def test_centres_that_are_plainly_wrong_give_way_to_the_corners():
    grid, areas = ocean()
    grid.lat[:] = np.random.default_rng(0).permutation(grid.lat.values.ravel()).reshape(areas.shape)
    assert_weights(grid, areas)


def test_witnesses_that_disagree_over_half_of_the_grid_are_refused():
    grid, _ = ocean()
    grid.ys[:20] = grid.ys[:20] / 3 + 40
    with pytest.raises(
        xjax.errors.XjaxError, match=r"1440 of the 2880 cells.*j\[0:20\], i\[0:72\]"
    ):
        area(grid)


def test_columns_a_metre_apart_are_not_one_column():
    steps = np.arange(50) * 1e-5
    axes = xr.Dataset(coords={"lat": 45 + steps, "lon": 10 + steps})
    assert_weights(axes, np.ones((50, 50)), rtol=1e-4)
    lat, lon = (x.values for x in xr.broadcast(axes.lat, axes.lon))
    cells = xr.Dataset(coords={"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)})
    assert_weights(cells, np.ones((50, 50)), rtol=1e-4)


@pytest.mark.parametrize("axes", [("rlat", "rlon"), ("lat", "lon")])
def test_true_positions_outrank_nominal_axes(axes):
    grid, areas = ocean()
    field = grid.t.rename(lat="geolat", lon="geolon").rename(dict(zip("ji", axes, strict=True)))
    labels = np.linspace(-70, 70, 40), np.arange(72) * 5.0
    assert_weights(field.assign_coords(dict(zip(axes, labels, strict=True))), areas, rtol=0.03)


def evenly_spread(count):
    k = np.arange(count)
    return np.rad2deg(np.arcsin(1 - (2 * k + 1) / count)), k * 180 * (3 - 5**0.5) % 360


@pytest.mark.parametrize("shape", [(3, 500), (20, 25)], ids=["repeated", "folded"])
def test_a_list_of_points_with_a_second_dim_is_not_a_grid(shape):
    lat, lon = (xr.Variable(("run", "cell"), np.resize(x, shape)) for x in evenly_spread(500))
    np.testing.assert_allclose(area(xr.Dataset({"lat": lat, "lon": lon})), 1, rtol=0.1)


def test_measures_keep_a_dim_whose_labels_are_objects_and_lose_that_of_time():
    sizes = np.arange(1.0, 5).reshape(2, 2)
    days = xr.date_range("2020", periods=3, calendar="360_day", use_cftime=True)
    grid = xr.Dataset(
        {
            "cells": (
                ("day", "tile", "x"),
                np.resize(sizes, (3, 2, 2)),
                {"standard_name": "cell_area"},
            )
        },
        {"day": days, "tile": np.array(["outer", "nest"], object)},
    )
    assert_weights(grid, sizes)


def cube(size):
    """The latitudes and longitudes of the corners and the centres of a cubed sphere, by face."""
    a, b = np.tan(np.meshgrid(*[np.linspace(-np.pi / 4, np.pi / 4, 2 * size + 1)] * 2))
    face = np.stack([a, b, np.ones_like(a)])
    x, y, z = np.stack([sign * np.roll(face, i, 0) for i in range(3) for sign in (1, -1)], 1)
    angles = np.rad2deg([np.arctan2(z, np.hypot(x, y)), np.arctan2(y, x)])
    return angles[..., ::2, ::2], angles[..., 1::2, 1::2]


@pytest.mark.parametrize("dims", [("nf", "Ydim", "Xdim"), ("Ydim", "Xdim", "nf")])
def test_a_cubed_sphere_with_a_face_dim(dims):
    edges, centres = cube(12)
    own, outer = ("nf", "Ydim", "Xdim"), ("nf", "YCdim", "XCdim")
    grid = xr.Dataset(
        {"corner_lats": (outer, edges[0], NORTH), "corner_lons": (outer, edges[1], EAST)},
        {"lats": (own, centres[0], NORTH), "lons": (own, centres[1], EAST)},
    ).assign_coords(Xdim=("Xdim", np.arange(12.0), EAST), Ydim=("Ydim", np.arange(12.0), NORTH))
    areas = xr.DataArray(by_girard(*map(corners_of, edges)), dims=own)
    assert areas.sum() == pytest.approx(4 * np.pi)
    assert_weights(grid, areas)
    assert_weights(grid.lats.transpose(*dims), areas.transpose(*dims), rtol=0.03)


def test_wrf_with_its_staggered_positions_along_time():
    grid, areas = ocean()
    mass, staggered = (
        ("Time", "south_north", "west_east"),
        ("Time", "south_north", "west_east_stag"),
    )
    coords = {}
    for name, values, units in (
        ("XLAT", grid.lat, "degree_north"),
        ("XLONG", grid.lon, "degree_east"),
    ):
        values = np.stack([values] * 2)
        coords[name] = mass, values[..., :30], {"units": units, "stagger": ""}
        coords[f"{name}_U"] = staggered, values[..., :31], {"units": units, "stagger": "X"}
    wrf = xr.Dataset(coords=coords)
    wrf = wrf.assign(T2=wrf.XLAT * 0, U=wrf.XLAT_U * 0)
    for each in wrf, wrf.isel(Time=[0]):
        assert area(each).dims == mass[1:]
        np.testing.assert_allclose(area(each), areas[:, :30] / areas[:, :30].mean(), rtol=0.03)
    wrf.XLAT[1] *= 0.5  # a nest that moves
    assert area(wrf).dims == mass


@pytest.mark.parametrize("has_areas", [False, True])
def test_scrip_with_a_halo_and_a_bad_cell(has_areas):
    grid, areas = ocean()
    grid = grid.assign(size=(("j", "i"), areas)).isel(i=[*range(72), 0])
    flat = {k: x.values.reshape(-1, *x.shape[2:]) for k, x in grid.variables.items()}
    flat["ys"][100, 1], flat["xs"][200, 2], flat["ys"][300, 3] = np.nan, 0, np.nan
    cells, corners, radians = "grid_size", ("grid_size", "grid_corners"), {"units": "radians"}
    scrip = xr.Dataset(
        {
            "grid_center_lat": (cells, np.deg2rad(flat["lat"]), radians),
            "grid_center_lon": (cells, np.deg2rad(flat["lon"]), radians),
            "grid_corner_lat": (corners, flat["ys"], {"units": "degrees"}),
            "grid_corner_lon": (corners, flat["xs"], {"units": "degrees"}),
            "grid_dims": ("grid_rank", [73, 40]),
            "t": (cells, flat["t"]),
        }
        | ({"grid_area": (cells, flat["size"], {"units": "radians^2"})} if has_areas else {})
    )
    mean = np.average(grid.t[:, :72], weights=areas)
    assert float(scrip.t.weighted(area(scrip)).mean()) == pytest.approx(mean, abs=2e-4)
    assert list(xjax.losses.mse(scrip, scrip).per_variable) == ["t"]


def ugrid():
    mesh = sample("mesh_C4_synthetic_float.nc")
    nodes = mesh.example_C4_face_nodes.values - 1
    return mesh, by_girard(
        mesh.example_C4_node_y.values[nodes], mesh.example_C4_node_x.values[nodes]
    )


def test_mpas_by_its_own_areas_or_by_its_vertices():
    mesh, areas = ugrid()
    angles = {"Vertex": ("nVertices", "node"), "Cell": ("nCells", "face")}
    mpas = xr.Dataset(
        {
            f"{kind}{place}": (dim, np.deg2rad(mesh[f"example_C4_{part}_{axis}"].values))
            for kind, axis in (("lat", "y"), ("lon", "x"))
            for place, (dim, part) in angles.items()
        }
    ).assign(
        verticesOnCell=(
            ("nCells", "maxEdges"),
            np.pad(mesh.example_C4_face_nodes, [(0, 0), (0, 2)], constant_values=99),
        ),
        nEdgesOnCell=("nCells", np.full(len(areas), 4)),
        t=("nCells", areas),
    )
    assert_weights(mpas, areas)
    sized = mpas.assign(areaCell=("nCells", areas**2))
    np.testing.assert_allclose(jax.jit(area)(sized), areas**2 / (areas**2).mean(), rtol=1e-5)
    assert list(xjax.losses.mse(sized, sized).per_variable) == ["t"]


def test_a_mesh_whose_links_are_decoded_has_areas_and_is_not_scored():
    mesh = sample("mesh_C4_synthetic_float.nc", decode_coords="all")
    assert_weights(mesh, ugrid()[1])
    assert list(xjax.losses.mse(mesh + 2, mesh).per_variable) == ["synthetic"]


def test_the_nodes_of_a_face_may_be_in_any_order_but_not_out_of_range():
    mesh, areas = ugrid()
    assert_weights(mesh.isel(Four=[0, 2, 1, 3]), areas)
    del mesh.example_C4_face_nodes.attrs["start_index"]
    with pytest.raises(xjax.errors.XjaxError, match=r"(?s)node 98, but.*start_index"):
        area(mesh)


@pytest.mark.parametrize("decode_coords", [True, "all"])
def test_the_coefficients_of_hybrid_levels_are_not_scored_and_surface_pressure_is(decode_coords):
    terms = {"formula_terms": "ap: ap b: b ps: ps"}
    variables = {"ta": ("lev", [280.0, 250]), "ap": ("lev", [0, 5000.0]), "b": ("lev", [1, 0.5])}
    target = xr.Dataset(variables | {"ps": ("x", [1e5])}, {"lev": ("lev", [1, 0.55], terms)})
    target = xr.decode_cf(target, decode_coords=decode_coords).reset_coords()
    assert list(xjax.losses.mse(target * 1.01, target).per_variable) == ["ta", "ps"]
