"""Where NumPy raises for the values, a compiled program raises too."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import FROM_A_PROGRAM, run_python

FIELD = xr.DataArray(np.float32([3, 1, 2, 5]), {"x": [10, 20, 30, 40]}, name="sst")
MESH = jax.sharding.Mesh(np.array(jax.devices("cpu")[:2]), ("p",))


def line(*values, dtype="float32"):
    return xr.DataArray(np.array(values, dtype), {"x": FIELD.x[: len(values)]}, name="sst")


def rows(*values):
    return xr.DataArray(np.int32(values), dims="row")


def assigned(a, key):
    a = a.copy()
    a[{"x": key}] = 0.0
    return a


def on_values(function):
    return xjax.traceable(lambda a, b: xr.DataArray(function(a.values, b.values)))


MATRIX = functools.partial(xr.DataArray, dims=("i", "j"))
# A function of FIELD and one more argument, a good and a bad value of that, and the error's words.
CASES = {
    "isel": (lambda a, i: a.isel(x=i), rows(0, -4), rows(1, 7), "index 7 is out of bounds"),
    "sel": (lambda a, i: a.sel(x=i), rows(10, 40), rows(10, 25), "index 'x': 25 is not among"),
    "tolerance": (
        lambda a, i: a.sel(x=i, method="nearest", tolerance=2),
        rows(11, 38),
        rows(11, 25),
        "25 is not",
    ),
    "write": (assigned, rows(0, 3), rows(0, -5), "index -5 is out of bounds"),
    "take": (on_values(np.take), rows(0, 3), rows(0, 4), "index 4 is out of bounds"),
    "raw key": (on_values(lambda a, i: a[None][..., i]), rows(0, 3), rows(0, 4), "index 4 is out"),
    "ravel": (
        on_values(lambda a, i: np.ravel_multi_index([i, i], (3, 3))),
        rows(0, 2),
        rows(0, 3),
        "entry 3",
    ),
    "argmax": (lambda a, b: b.argmax("x"), line(np.nan, 1), line(np.nan, np.nan), "All-NaN slice"),
    "weights": (
        lambda a, w: a.weighted(w).mean(),
        line(1, 2, 3, 4),
        line(1, np.nan, 3, 4),
        "missing values",
    ),
    "bounds": (
        lambda a, i: a.interp(x=i, kwargs={"bounds_error": True}),
        rows(15, 40),
        rows(15, 41),
        "target 41 is outside",
    ),
    "spline": (
        lambda a, b: b.interpolate_na("x", "quadratic"),
        line(1, np.nan, 2, 4),
        line(1, np.nan, np.nan, 4),
        "needs 3 points",
    ),
    "singular": (
        on_values(lambda a, m: np.linalg.inv(m)),
        MATRIX(np.eye(2)),
        MATRIX(np.ones((2, 2))),
        "Singular matrix",
    ),
    "power": (lambda a, n: n**n, rows(2, 3), rows(2, -3), "powers, such as -3"),
}


def finished(f, *args):
    return jax.block_until_ready(f(*xjax.to_jax(args)))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled
def test_a_program_raises_where_numpy_does(name):
    f, good, bad, words = CASES[name]
    with pytest.raises((LookupError, ValueError)) as on_numpy:
        f(FIELD, bad)
    with pytest.raises(on_numpy.type):
        finished(f, FIELD, bad)
    jitted = jax.jit(f)
    with pytest.raises(FROM_A_PROGRAM, match=words):
        finished(jitted, FIELD, bad)
    np.testing.assert_allclose(finished(jitted, FIELD, good), f(FIELD, good), rtol=1e-5)


@pytest.mark.parametrize("wrong", [-7, 2**30 + 1, -(2**31) + 1])
def test_one_wrong_cell_in_a_large_array_is_found_and_named(wrong):
    positions, pick = np.zeros((600, 500), "int32"), jax.jit(lambda a, i: a.isel(x=i))
    assert finished(pick, FIELD, xr.DataArray(positions)).sum() == 3 * positions.size
    positions[599, 17] = wrong
    with pytest.raises(FROM_A_PROGRAM, match=f"index {wrong} is out of bounds"):
        finished(pick, FIELD, xr.DataArray(positions))


def test_an_int_argument_must_fit_the_integers_that_it_meets():
    small, add = line(1, 2, dtype="uint8"), jax.jit(lambda a, n: a + n)
    with pytest.raises(FROM_A_PROGRAM, match="300 out of bounds for uint8"):
        finished(add, small, 300)
    assert finished(add, small, 200).values.tolist() == [201, 202]


@pytest.mark.parametrize(("end", "harmless", "impossible"), [("min", -300, 300), ("max", 300, -1)])
def test_a_bound_of_clip_that_would_give_what_the_dtype_cannot_hold_raises(
    end, harmless, impossible
):
    small, clip = line(1, 255, dtype="uint8"), jax.jit(lambda a, n: a.clip(**{end: n}))
    with pytest.raises(FROM_A_PROGRAM, match=f"{impossible} out of bounds for uint8"):
        finished(clip, small, impossible)
    xr.testing.assert_identical(xjax.to_numpy(finished(clip, small, harmless)), small)


def test_bincount_refuses_a_position_beyond_its_length():
    count = jax.jit(on_values(lambda a, i: np.bincount(i, minlength=3)))
    with pytest.raises(FROM_A_PROGRAM, match="position 5 is negative, or needs"):
        finished(count, FIELD, rows(0, 5))


def test_a_gap_in_one_matrix_is_no_error_and_hides_none():
    invert = jax.jit(on_values(lambda a, m: np.linalg.inv(m)))
    gappy, singular = np.full((2, 2), np.nan), np.ones((2, 2))
    assert finished(invert, FIELD, xr.DataArray([gappy, np.eye(2)]))[1].notnull().all()
    with pytest.raises(FROM_A_PROGRAM, match="Singular"):
        finished(invert, FIELD, xr.DataArray([gappy, singular]))


def total_at(a, labels):
    return a.sel(x=labels).sum()


def test_the_error_names_the_operation_the_variable_the_value_and_the_line():
    with pytest.raises(FROM_A_PROGRAM) as caught:
        finished(jax.jit(total_at), FIELD, rows(10, 25))
    for words in ("in sel on 'sst'", "25 is not among", "return a.sel(x=labels).sum()"):
        assert words in str(caught.value)


def scanned(a, labels):
    return xjax.scan(
        lambda total, one: (total + total_at(a, one), None), 0 * a.sum(), labels, dim="row"
    )[0]


TRANSFORMS = {
    "grad": lambda a, labels: (xjax.grad(total_at)(a, labels) * a).sum(),
    "grad of jit": lambda a, labels: (xjax.grad(jax.jit(total_at))(a, labels) * a).sum(),
    "remat": lambda a, labels: (xjax.grad(jax.checkpoint(total_at))(a, labels) * a).sum(),
    "vmap": lambda a, labels: xjax.vmap(total_at, "row")(a, labels).sum(),
    "scan": scanned,
    "grad of scan": lambda a, labels: (xjax.grad(scanned)(a, labels) * a).sum(),
}


@pytest.mark.parametrize("jit", [jax.jit, lambda f: f], ids=["jit", "no jit"])
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.sampled
def test_checks_hold_under_each_transform(name, jit):
    if name == "grad of scan" and not hasattr(jax, "shard_map"):
        pytest.skip("JAX 0.4 drops from a scan's gradient what leads to no result")
    f = jit(TRANSFORMS[name])
    with pytest.raises((*FROM_A_PROGRAM, KeyError), match="not all values found"):
        finished(f, FIELD, rows(10, 25))
    assert finished(f, FIELD, rows(10, 40)) == 8


def fail_on_a_mesh(how):
    def total(a, positions):
        return a.isel(x=positions).sum()

    in_blocks = xjax.shard_map(lambda *x: jax.lax.psum(total(*x), "p"), MESH, {"row": "p"})
    cut = jax.jit(lambda a, positions: total(a, xjax.shard(positions, MESH, {"row": "p"})))
    f = {"cut": cut, "blocks": jax.jit(in_blocks), "blocks without jit": in_blocks}[how]
    assert finished(f, FIELD, rows(0, 3)) == 8
    with pytest.raises((*FROM_A_PROGRAM, IndexError), match="index 7 is out of bounds"):
        finished(f, FIELD, rows(0, 7))
    print("stopped")


@pytest.mark.thorough
@pytest.mark.parametrize("how", ["cut", "blocks", "blocks without jit"])
def test_on_a_mesh_each_device_stops(how):
    # In a process of its own: after an error on several devices, JAX 0.4 can use them no more.
    code = "from tests import conftest; from tests.routing.test_checks import fail_on_a_mesh"
    assert run_python(f"{code}; fail_on_a_mesh({how!r})") == "stopped\n"


def test_a_branch_that_a_slice_does_not_take_raises_nothing():
    def safely(a, i):
        return xjax.cond(i < 4, lambda: a.isel(x=i, drop=True), lambda: 0 * a.sum())

    mapped = jax.jit(xjax.vmap(safely, "row"))
    assert finished(mapped, FIELD, rows(1, 9)).values.tolist() == [1, 0]
    with pytest.raises(FROM_A_PROGRAM, match="index -9"):
        finished(jax.jit(xjax.vmap(safely, "row")), FIELD, rows(-9, 9))


def test_a_slice_that_has_left_its_loop_raises_nothing():
    def from_there_on(a, start):
        def step(state):
            return state[0] + 1, state[1] + a.isel(x=state[0], drop=True)

        return xjax.while_loop(lambda state: state[0] < 4, step, (start, 0 * a.sum()))[1]

    totals = finished(jax.jit(xjax.vmap(from_there_on, "row")), FIELD, rows(0, 3))
    assert totals.values.tolist() == [11, 5]


def test_a_check_in_a_branch_that_only_some_devices_take_does_not_wait_for_the_others():
    def own(a, i):
        picked = lambda: a.isel(x=i).drop_vars("x")  # noqa: E731
        return xjax.cond((i < 4).all(), picked, lambda: 0.0 * i)

    mapped = jax.jit(xjax.shard_map(own, MESH, {"row": "p"}))
    assert finished(mapped, FIELD, rows(1, 9)).values.tolist() == [1, 0]


def calls_the_host(f, *args):
    return "callback" in jax.jit(f).lower(*xjax.to_jax(args)).as_text()


@pytest.mark.parametrize(
    "f",
    [
        lambda a: a.weighted(np.cos(FIELD.x)).std(),
        lambda a: a.sel(x=[10, 30]).cumsum("x") * a.count(),
        lambda a: xr.corr(a, a.shift(x=1)),
        lambda a: a.rolling(x=2).mean().sum(min_count=1),
        lambda a: a.sortby(a).data,
        lambda a: a.interp(x=a * 10),
        lambda a: a.idxmax("x"),
        lambda a: a.interpolate_na("x", limit=1).rank("x", pct=True),
        lambda a: xjax.losses.mse(a, 2 * a, weights=FIELD.x * 1.0).total,
    ],
)
def test_a_program_with_nothing_to_check_has_no_check(f):
    assert not calls_the_host(f, FIELD)


def test_unchecked_leaves_the_checks_out_and_shares_no_trace():
    jitted = jax.jit(lambda a, labels: a.sel(x=labels))
    with xjax.debug.unchecked():
        assert not calls_the_host(jitted, FIELD, rows(10))
        np.testing.assert_array_equal(finished(jitted, FIELD, rows(10, 25)), [3, np.nan])
    with pytest.raises(FROM_A_PROGRAM, match="25"):
        finished(jitted, FIELD, rows(10, 25))


def test_serialising_a_program_with_a_check_names_the_fix():
    from jax.experimental.serialize_executable import serialize

    def compiled():
        return jax.jit(total_at).lower(*xjax.to_jax((FIELD, rows(10)))).compile()

    with pytest.raises(xjax.errors.UnsupportedError, match="unchecked"):
        serialize(compiled())
    with xjax.debug.unchecked():
        assert serialize(compiled())[0]


def test_an_export_gives_the_marker():
    export = pytest.importorskip("jax.export", exc_type=ImportError)
    pick = jax.jit(lambda labels: xjax.to_jax(FIELD).sel(x=labels).data)
    exported = export.export(pick)(jnp.array([10, 20]))
    np.testing.assert_array_equal(exported.call(jnp.array([10, 25])), [3, np.nan])


BIG = xr.DataArray(np.int64([2_000_000_000, 1_500_000_000, -7, 3]), {"x": FIELD.x})
GROUP = xr.DataArray([0, 0, 1, 1], {"x": FIELD.x}, name="group")
GROWING = {
    "sum": lambda a: a.sum(),
    "sum of enough": lambda a: a.sum(min_count=1),
    "cumsum": lambda a: a.cumsum("x"),
    "prod": lambda a: a.prod(),
    "add": lambda a: a + a,
    "subtract": lambda a: -a - a,
    "multiply": lambda a: 2 * a,
    "in place": lambda a: a.copy().__iadd__(a),
    "power": lambda a: a**2,
    "shift": lambda a: a << 1,
    "dot": lambda a: a @ a,
    "diff": lambda a: (a * np.array([1, -1, 1, 1])).diff("x"),
    "coarsen": lambda a: a.coarsen(x=2).sum(),
    "groupby": lambda a: a.groupby(GROUP).sum(),
    "weighted": lambda a: a.weighted(GROUP + 1).sum(),
    "cast": lambda a: (a * 2.0).astype("int64"),
    "convolve": xjax.traceable(lambda a: xr.DataArray(np.convolve(a.values, [1, 1]))),
}


@pytest.mark.parametrize("name", GROWING)
def test_integers_that_would_wrap_are_refused(name):
    f, jitted, small = GROWING[name], jax.jit(GROWING[name]), BIG // 10**8
    with pytest.raises(xjax.errors.IntegerOverflowError, match="do not fit JAX's 32 bits"):
        finished(f, BIG)
    with pytest.raises(FROM_A_PROGRAM, match="do not fit JAX's 32 bits"):
        finished(jitted, BIG)
    np.testing.assert_array_equal(finished(jitted, small), f(small))


@pytest.mark.parametrize("last", [2**31 - 1, -(2**31)])
def test_the_last_integer_that_fits_is_no_overflow_and_the_next_is(last):
    step = np.sign(last).item()
    edge = xjax.to_jax(xr.DataArray([last - step, step], dims="x"))
    assert edge.sum().item() == last
    with pytest.raises(OverflowError):
        (edge + xr.DataArray([0, step], dims="x")).sum()


def test_integers_wrap_where_numpy_wraps_them_or_checks_are_off():
    narrow = xr.DataArray(np.int8([100, 100]))
    xr.testing.assert_equal(xjax.to_numpy(xjax.to_jax(narrow) * 2), narrow * 2)
    with xjax.debug.unchecked():
        np.testing.assert_array_equal(xjax.to_jax(BIG) * 2, BIG.astype("int32") * np.int32(2))


def test_a_sum_that_the_dtype_and_size_settle_has_no_check():
    assert not calls_the_host(lambda a: a.sum(), xr.DataArray(np.ones((100, 100), "int16")))
    assert calls_the_host(lambda a: a.sum(), xr.DataArray(np.ones((300, 300), "int16")))


@pytest.mark.parametrize("statistic", ["mean", "std", "sum", "sum_of_weights"])
@pytest.mark.parametrize("people", [1_400_000_000, 3_000_000_000])
def test_integer_weights_are_summed_as_floats(statistic, people):
    weights = xr.DataArray([people, people - 10**9, 5, 0], {"x": FIELD.x})
    want = getattr(FIELD.weighted(weights), statistic)()
    weights = xjax.to_jax(weights) if people < 2**31 else weights
    got = jax.jit(lambda a: getattr(a.weighted(weights), statistic)())(FIELD)
    np.testing.assert_allclose(got, want, rtol=1e-6)
