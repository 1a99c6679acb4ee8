import gc
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, counting, dated, needs_datatree, series

STARTS = ["2020-01-01", "1999-12-31 18:00", "2031-07-04"]


def dynamic(f, names="time", **options):
    return counting(f, xjax.jit, dynamic=names, **options)


def with_extras(array):
    time = array.time.values
    bounds = np.stack([time, time + np.timedelta64(1, "h")], -1)
    return (
        array.to_dataset()
        .assign(time_bnds=(("time", "nv"), bounds))
        .assign_coords(tag=("time", [str(t)[:13] for t in time]))
    )


MOVES = {
    "arithmetic": lambda d: np.tanh(d.t - d.t.mean("time")) * d.t,
    "identity": lambda d: d,
    "slice": lambda d: d.isel(time=slice(None, None, -2)),
    "scalar": lambda d: d.isel(time=-1),
    "expand": lambda d: d.t.isel(time=1).expand_dims("time"),
    "diff": lambda d: d.t.diff("time"),
    "shift_and_roll": lambda d: d.shift(time=1).roll(time=1, roll_coords=True),
    "pad": lambda d: d.t.drop_vars("tag").pad(time=1),
    "concat": lambda d: xr.concat([d.t[2:], d.t[:1]], "time"),
    "concat_of_scalars": lambda d: xr.concat([d.t[3], d.t[0]], "time"),
    "overlap": lambda d: d.t[1:] - d.t[:-1],
    "outer_join": lambda d: xr.align(d.t[2:], d.t[:1], join="outer")[0].drop_vars("tag"),
    "sel_by_own_labels": lambda d: d.t.sel(time=d.time[1:3]),
    "sortby": lambda d: d.t.sortby("time", ascending=False),
    "rolling": lambda d: d.t.rolling(time=2).mean(),
    "stack": lambda d: d.t.stack(sample=["time", "x"]),
    "unstack": lambda d: d.t.drop_vars("tag").stack(sample=["time", "x"]).unstack(),
    "rename": lambda d: d.rename(time="valid").swap_dims(valid="tag"),
    "labels_as_result": lambda d: d.time,
    "other_dim": lambda d: d.mean("x"),
    "loss": lambda d: xjax.losses.mse(d[["t"]] * 2, d, keep="time").total,
    "grad": lambda d: xjax.grad(lambda x: (x.t**2).sum())(d),
    "inner_jit": lambda d: INNER(INNER(d)),
    "inner_dynamic_jit": lambda d: INNER_DYNAMIC(d.t, d.t[1:]),
    "vmap": lambda d: xjax.vmap(lambda x: x.assign(t=x.t.cumsum()), "time")(d),
    "scan": lambda d: xjax.scan(lambda c, x: (c + x.sum().data, x + c), 0.0, d.t, dim="time")[1],
}
INNER = jax.jit(lambda d: d.isel(time=slice(1, None)))
INNER_DYNAMIC = xjax.jit(lambda a, b: a + b, dynamic="time")


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.sampled
def test_results_carry_each_calls_labels_from_one_trace(name):
    f, traces = dynamic(MOVES[name])
    for seed, start in enumerate(STARTS):
        data = with_extras(dated(start, seed=seed))
        assert_same(f(data), MOVES[name](data))
    assert len(traces) == 1 + (name == "sel_by_own_labels")  # whose positions are fed


KINDS = {
    "integers": lambda i: np.arange(4) + 10 * i,
    "text": lambda i: [f"{name}{i}" for name in "abcd"],
    "durations": lambda i: pd.to_timedelta(np.arange(4) + i, "h"),
    "zoned": lambda i: pd.date_range(f"202{i}", periods=4, tz="Asia/Tokyo"),
    "cftime": lambda i: xr.date_range(f"202{i}", periods=4, calendar="360_day", use_cftime=True),
    "shuffled": lambda i: pd.to_datetime(np.random.default_rng(i).integers(0, 9999, 4), unit="D"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_labels_of_any_kind_can_be_dynamic(kind):
    def moves(a, b):
        return xr.concat([(a - b)[2:], b[:1]], "time")

    f, traces = dynamic(moves)
    for i in range(3):
        a, b = (dated(seed=seed).assign_coords(time=KINDS[kind](i)) for seed in (0, 1))
        got, want = f(a, b), moves(a, b)
        assert_same(got, want)
        assert got.time.dtype == want.time.dtype and type(got.indexes["time"]) is type(
            want.indexes["time"]
        )
    assert len(traces) == 1


def test_arguments_align_as_they_would_eagerly():
    def both(a, b):
        return a - b, xr.align(a, b, join="outer")[1]

    f, traces = dynamic(both)
    for start in STARTS:
        for hours in (0, 6, 12, 3, -6, 48):
            a, b = dated(start), dated(pd.Timestamp(start) + pd.Timedelta(hours=hours), seed=1)
            for got, want in zip(f(a, b), both(a, b), strict=True):
                assert_same(got, want)
    assert len(traces) == 6


def test_arguments_refuse_to_align_as_they_would_eagerly():
    f, _ = dynamic(lambda a, b: xr.align(a, b, join="exact")[0])
    f(dated(), dated())
    with pytest.raises(ValueError, match="exact"):
        f(dated(), dated("2020-01-01 06:00"))


def test_labels_that_never_meet_may_overlap_in_any_way():
    f, traces = dynamic(lambda inputs, targets: targets - inputs.isel(time=-1, drop=True))
    for hours in (0, 6, 7, -100):
        targets = dated(pd.Timestamp("2020-01-01") + pd.Timedelta(hours=hours))
        assert f(dated(), targets).time.equals(targets.time)
    assert len(traces) == 1


def test_a_scalar_coord_is_kept_or_dropped_as_its_values_decide():
    f, _ = dynamic(lambda a, b: a + b)
    assert f(dated()[1], dated()[1]).time == dated().time[1]
    assert "time" not in f(dated()[1], dated()[2]).coords


@pytest.mark.long
def test_a_thousand_batches_compile_once_and_hold_no_more_memory():
    f, traces = dynamic(lambda a, b: (a - b).diff("time"))
    batch, counts = xjax.to_jax(dated()), []
    for day in range(1000):
        now = batch.assign_coords(time=batch.time.values + np.timedelta64(day, "D"))
        assert f(now, now.copy()).time.values[0] == now.time.values[1]
        if day in (99, 999):
            gc.collect()
            counts.append(len(gc.get_objects()))
    assert len(traces) == 1 and counts[1] - counts[0] < 300


def test_jax_options_decorators_and_methods():
    class Model:
        @xjax.jit(dynamic="time", static_argnums=0, static_argnames="power", donate_argnames="a")
        def apply(self, a, *, power, extra):
            """Its docstring."""
            return a**power if power > 1 else extra["b"]

    data = jax.tree.map(jnp.copy, dated())
    assert_same(Model().apply(data, power=2, extra={"b": dated("2021")}), dated() ** 2)
    assert data.data.is_deleted() and Model.apply.__doc__ == "Its docstring."
    assert_same(Model().apply(dated(), power=1, extra={"b": dated("2021")}), dated("2021"))


def test_shardings_may_have_the_shape_of_the_data():
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:2], ("data",))
    cut = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    like = jax.tree.map(lambda _: cut, dated())
    f = xjax.jit(lambda a: a * 2, dynamic="time", in_shardings=(like,), out_shardings=like)
    assert f(dated("2021")).data.sharding.is_equivalent_to(cut, 2)


def test_lower_compile_and_eval_shape():
    f = xjax.jit(lambda a, b: (a - b)[1:], dynamic="time")
    lowered = f.lower(dated(), dated())
    assert "subtract" in lowered.as_text()
    compiled, later = lowered.compile(), dated("2025")
    assert_same(compiled(later, later), (later - later)[1:])
    with pytest.raises(ValueError, match="Lower it again"):
        compiled(later, dated())
    assert f.eval_shape(later, later).time.equals(later.time[1:])
    assert float(xjax.jit(lambda a: a.sum()).lower(series()).compile()(series())) == 6


def test_it_composes_with_grad_outside():
    f = xjax.jit(lambda a: (a**2).diff("time").sum(), dynamic="time")
    for start in STARTS:
        want = dated(start) * xr.DataArray([-2, 0, 0, 2], dims="time")
        assert_same(xjax.grad(f)(dated(start)), want.rename("t"))


@needs_datatree
def test_a_datatree_has_dynamic_labels_too():
    f, traces = dynamic(lambda tree: tree.isel(time=slice(1, None)))
    for start in STARTS:
        tree = xr.DataTree.from_dict(
            {"/": dated(start).to_dataset(), "child": dated(start, seed=1).to_dataset()}
        )
        assert f(tree).identical(tree.isel(time=slice(1, None)))
    assert len(traces) == 1


def test_recompiles_from_labels_warn_once_with_the_fix():
    def step(params, batch):
        return batch * params

    f = xjax.jit(step)
    with pytest.warns(
        UserWarning, match=r"(?s)step.*batch: coord 'time' differs.*dynamic='time'"
    ) as caught:
        for year in range(2000, 2010):
            f(2.0, dated(str(year)))
    assert len(caught) == 1


def test_recompiles_from_attrs_name_the_attr():
    f = xjax.jit(lambda batch: batch, dynamic="time")
    with pytest.warns(UserWarning, match=r"attr 'source' of the array differs") as caught:
        for year in range(2000, 2006):
            f(dated(str(year)).assign_attrs(source=f"{year}.nc"))
    assert len(caught) == 1 and "'time'" not in str(caught[0].message)


def test_recompiles_from_shapes_or_static_arguments_do_not_warn():
    f = xjax.jit(lambda a, n: a * n, static_argnums=1)
    with warnings.catch_warnings(action="error"):
        for n in range(1, 7):
            f(dated(periods=n), 1), f(dated(str(2000 + n), periods=9), n)


def test_a_misspelt_dynamic_name_is_pointed_out():
    with pytest.warns(UserWarning, match="Did you mean 'time'"):
        xjax.jit(lambda a: a, dynamic="tiem")(dated())


@pytest.mark.parametrize("names", [(), "time"])
def test_a_device_as_an_argument_is_named(names):
    def place(data, device):
        return jax.device_put(data, device)

    with pytest.raises(
        TypeError, match=r"(?s)argument device of place is a \w*Device.*static_argnames='device'"
    ):
        xjax.jit(place, dynamic=names)(dated(), jax.devices()[0])
    fixed = xjax.jit(place, dynamic=names, static_argnames="device")
    assert_same(fixed(dated(), jax.devices()[0]), dated())


def test_an_argument_of_both_arrays_and_text_is_not_told_to_be_static():
    with pytest.raises(TypeError, match=r"(?s)model\['note'\].*close over the rest") as error:
        xjax.jit(lambda model: model["w"])({"w": series(), "note": "text"})
    assert "static_argnames" not in str(error.value)


def test_a_function_with_dynamic_labels_is_refused_at_export():
    with pytest.raises(xjax.errors.UnsupportedError, match=r"(?s)dynamic=\['time'\].*xjax\.export"):
        jax.export.export(xjax.jit(lambda a: a * 2, dynamic="time"))(dated())


def test_a_result_that_is_not_in_memory_has_values_in_a_lowered_function():
    def f(a):
        return a.to_dataset(name="a").assign(levels=("y", pd.Index([1.5, 2.5])))

    data = xr.DataArray([1.0], dims="x")
    assert xjax.jit(f).lower(data).compile()(data).levels.values.tolist() == [1.5, 2.5]
