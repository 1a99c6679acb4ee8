"""`check_finite` names the cell that a NumPy run finds bad, and changes nothing else."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import (
    assert_same,
    counting,
    dated,
    message_of,
    needs_datatree,
    run_python,
    series,
)
from xjax.debug import check_finite


@contextlib.contextmanager
def failing(*words):
    with pytest.raises(Exception, match="Not finite: ") as error:
        yield
        jax.effects_barrier()
    # JAX would raise it again, at the next barrier, unless a later call has effects.
    jax.jit(lambda: jax.debug.callback(lambda: None))()
    assert [word for word in words if word not in message_of(error)] == []


def spoiled(start="2020-01-01", value=-1):
    """Positive data, but for two cells on its third day."""
    data = abs(dated(start, freq="D")) + 1
    data[2, 1:] = value
    return data


def root(a):
    return check_finite(np.sqrt(a))


def over_time(f, **options):
    return lambda a: xjax.scan(lambda c, x: (c, f(x)), 0, a, dim="time", **options)[1]


def with_gradient(f):
    return xjax.grad(lambda a: f(a).sum())


TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "dynamic": lambda f: xjax.jit(f, dynamic="time"),
    "checkpoint": jax.checkpoint,
    "scan": over_time,
    "reverse scan": lambda f: jax.jit(over_time(f, reverse=True, remat="sqrt")),
    "dynamic scan": lambda f: xjax.jit(over_time(f, keep_coords=True), dynamic="time"),
    "vmap": lambda f: xjax.vmap(f, "time"),
    "vmap of two": lambda f: jax.jit(xjax.vmap(f, ["time", "x"])),
    "vmap of scan": lambda f: xjax.jit(xjax.vmap(over_time(f), "x"), dynamic="time"),
    "cond in scan": lambda f: over_time(lambda a: xjax.cond(a.max() > -9, f, abs, a)),
    "traceable": lambda f: jax.jit(xjax.traceable(f)),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.sampled
def test_a_bad_value_is_named(transform):
    f = TRANSFORMS[transform](root)
    for start, day in ("2020-01-01", "2020-01-03"), ("2031-07-04", "2031-07-06"):
        with failing("The value of 't' is NaN", f"time={day}", "x=2", "test_debug.py"):
            jax.block_until_ready(f(xjax.to_jax(spoiled(start))))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.sampled
def test_a_bad_gradient_is_named_and_a_good_one_is_unchanged(transform):
    f = with_gradient(TRANSFORMS[transform](lambda a: np.sqrt(check_finite(a))))
    assert_same(f(spoiled(value=4)), 0.5 / np.sqrt(spoiled(value=4)))
    with failing("The gradient of 't' is infinite", "time=2020-01-03", "x=2"):
        jax.block_until_ready(f(spoiled(value=0)))


def test_forward_and_second_derivatives_pass_through():
    def f(a):
        return (check_finite(a) ** 3).sum()

    np.testing.assert_allclose(xjax.jacfwd(f)(series()), [3, 12, 27])
    np.testing.assert_allclose(jax.jit(xjax.hessian(f))(series()), np.diag([6, 12, 18]))
    np.testing.assert_allclose(with_gradient(xjax.grad(f))(series()), [6, 12, 18])


def test_the_error_gives_the_count_and_the_other_variables():
    data = xr.Dataset({"fine": spoiled(), "u": spoiled(value=np.inf), "v": spoiled(value=np.nan)})
    with pytest.raises(xjax.errors.NotFiniteError) as error:
        check_finite({"state": data})
    assert str(error.value).splitlines()[:2] == [
        "The value of 'u' in tree['state'] is infinite at time=2020-01-03, x=2.",
        "Not finite: 2 of its 12 cells, and some of 'v' in tree['state'].",
    ]


def test_the_first_of_several_checks_is_the_one_that_raises():
    def f(a):
        a = check_finite(np.sqrt(a).rename("first"))
        return [check_finite(a.mean() + i).rename("later") for i in range(4)]

    with failing("'first'"):
        jax.block_until_ready(jax.jit(f)(spoiled()))


def test_a_check_runs_though_its_result_is_not_used():
    with failing("tree[1] is NaN at index [2, 1]"):
        jax.jit(lambda a: (check_finite([0, jnp.sqrt(a.data)]), 1)[1])(spoiled())


def test_the_step_is_named_in_a_loop_with_no_labels():
    with failing("infinite at x=30", "step 5."):
        xjax.fori_loop(0, 9, lambda _, a: check_finite(a * 1.2e6 * 2), series([0, 0, 3]))


def test_a_slice_of_jaxs_own_vmap_is_named_by_number():
    f = jax.vmap(lambda row: root(xr.DataArray(row, dims="y")).data)
    with failing("at y[1]", "slice 2 of the 4"):
        jax.block_until_ready(jax.jit(f)(spoiled().data))


def test_a_function_that_jax_has_cached_names_no_earlier_loop():
    cached = jax.jit(root)
    over_time(cached)(spoiled("1999", value=1))
    with failing("time=2020-01-03"):
        jax.block_until_ready(over_time(cached, keep_coords=True)(spoiled()))
    with pytest.raises(Exception, match="is NaN at x=2") as error:
        jax.block_until_ready(over_time(cached)(spoiled()))
    jax.jit(lambda: jax.debug.callback(lambda: None))()
    assert "time=1999" not in message_of(error)


def test_new_dates_do_not_compile_again():
    f, traces = counting(over_time(root), xjax.jit, dynamic="time")
    f(spoiled("2020", 1))
    count = len(traces)
    assert_same(f(spoiled("2021", 1)), np.sqrt(spoiled("2021", 1)))
    assert len(traces) == count


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_known_gaps_can_be_allowed_by_label_and_by_name(transform):
    land = (dated().x == 1)[::-1]
    data = xr.Dataset({"sst": dated().where(~land[::-1]), "ice": dated() * np.nan, "n": 1.0})
    allow = {"sst": land, "ice": True}
    assert_same(transform(lambda d: check_finite(d, allow=allow))(data), data)
    slope = transform(xjax.grad(lambda a: (check_finite(a, allow=land) ** 2).sum()))(data.sst)
    assert_same(slope, 2 * data.sst.fillna(0))
    with failing("'ice' is NaN at time=2020-01-01, x=2", "8 of its 12"):
        jax.block_until_ready(transform(lambda d: check_finite(d, allow=land))(data))


@pytest.mark.parametrize(
    ("allow", "words"),
    [
        ({"T": True}, "allow has 'T'"),
        (series(), "booleans"),
        (series(x=[1, 2, 3]) > 0, "align"),
    ],
)
def test_a_mask_that_does_not_fit_is_refused(allow, words):
    with pytest.raises((TypeError, ValueError), match=words):
        check_finite(series(), allow=allow)


def test_the_gaps_inside_healthy_operations_raise_nothing():
    def f(a):
        return check_finite(a.shift(x=1).fillna(0) + a.interpolate_na("x").fillna(0)).sum()

    assert float(jax.jit(xjax.value_and_grad(f))(series([1, np.nan, 3]))[0]) == 7


def test_other_data_and_the_dtypes_pass_as_they_are():
    tree = {"half": series(dtype="bfloat16"), "n": 3, "key": jax.random.key(0), "weak": 1.5}
    assert (
        jax.make_jaxpr(check_finite)(tree).out_avals == jax.make_jaxpr(lambda x: x)(tree).out_avals
    )
    huge = xr.Dataset({"a": 1e300, "text": "nan"})
    assert check_finite(huge) is huge


def fail_on_a_mesh(how):
    mesh = jax.make_mesh((4, 2), ("d", "spare"))

    def total(a):
        return (np.sqrt(check_finite(a)) + 0 * root(jax.lax.stop_gradient(a))).sum()

    f = {
        "whole": total,
        "blocks": xjax.shard_map(lambda a: jax.lax.psum(total(a), "d"), mesh, {"time": "d"}),
        "explicit slices": lambda a: xjax.vmap(total, "time")(a).sum(),
    }[how]
    value, words = (0, "gradient of 't'") if how == "blocks" else (-1, "value of 't'")
    is_explicit = "explicit" in how and hasattr(jax, "set_mesh")
    with jax.set_mesh(mesh) if is_explicit else contextlib.nullcontext():
        good, bad = (xjax.shard(spoiled(value=x), mesh, {"time": "d"}) for x in (4, value))
        f = jax.jit(xjax.value_and_grad(f))
        assert_same(f(good)[1], 0.5 / np.sqrt(spoiled(value=4)))
        with pytest.raises(Exception, match=rf"(?s){words}.*time=2020-01-03"):
            jax.block_until_ready(f(bad))
    print("stopped")


@pytest.mark.parametrize("how", ["whole", "blocks", "explicit slices"])
@pytest.mark.sampled
def test_on_sharded_data_every_device_stops(how):
    # In a process of its own: after an error on several devices, JAX 0.4 can use them no more.
    code = f"from tests import conftest, test_debug; test_debug.fail_on_a_mesh({how!r})"
    assert run_python(code) == "stopped\n"


def seen_by_callback(transform, pick, *starts):
    seen = []
    f = transform(lambda a: (jax.debug.callback(seen.append, pick(a), ordered=True), a)[1])
    for start in starts:
        f(dated(start))
    jax.effects_barrier()
    return seen


@pytest.mark.parametrize("pick", [lambda a: a, lambda a: a.time, lambda a: a.to_dataset()])
def test_jaxs_debug_callback_gets_the_labels_of_this_call_and_step(pick):
    dynamic = TRANSFORMS["dynamic"]
    for got, start in zip(
        seen_by_callback(dynamic, pick, "2020", "2031"), ["2020", "2031"], strict=True
    ):
        xr.testing.assert_identical(xjax.to_numpy(got), pick(dated(start)))
    steps = seen_by_callback(TRANSFORMS["dynamic scan"], pick, "2020", "2031")[4:]
    for i in range(4):
        xr.testing.assert_identical(xjax.to_numpy(steps[i]), pick(dated("2031")[i]))


@needs_datatree
def test_jaxs_debug_callback_takes_a_datatree():
    def pick(a):
        return xr.DataTree.from_dict({"a": a.to_dataset()})

    got = seen_by_callback(TRANSFORMS["dynamic"], pick, "2020", "2031")[1]
    xr.testing.assert_identical(xjax.to_numpy(got), pick(dated("2031")))


def test_jaxs_debug_print_shows_this_calls_dates_under_grad_with_one_compile(capsys):
    loss = xjax.grad(lambda a: (jax.debug.print("{}", a), a.sum())[1])
    f, traces = counting(loss, xjax.jit, dynamic="time")
    counts = []
    for start in ("2020-01-01", "2031-07-04"):
        f(dated(start))
        jax.effects_barrier()
        assert start in capsys.readouterr().out
        counts.append(len(traces))
    assert counts[0] == counts[1]
