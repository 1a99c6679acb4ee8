"""`xjax.traceable` among transforms, threads and other libraries, and what its errors say."""

import inspect
import os
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.routing.expressions import EVERYDAY
from tests.routing.test_expressions import check
from tests.samples import assert_same, counting, dated, message_of, needs, run_python, series
from tests.traceable import library

spectrum = xjax.traceable(library.spectrum)
MESH = jax.sharding.Mesh(jax.devices()[:2], ("data",))
TRANSFORMS = {
    "eager": lambda f: f,
    "jit": jax.jit,
    "vmap": lambda f: xjax.vmap(f, "time"),
    "scan": lambda f: lambda a: xjax.scan(lambda c, x: (c, f(x)), 0, a, dim="time")[1],
    "checkpoint": jax.checkpoint,
    "cond": lambda f: lambda a: xjax.cond(a.sum() > 99, lambda x: 2 * f(x), f, a),
    "shard_map": lambda f: xjax.shard_map(f, MESH, {"time": "data"}),
    "nested": lambda f: jax.jit(xjax.traceable(lambda a: f(a).copy(data=np.abs(f(a).values)))),
    "around_jit": lambda f: xjax.traceable(jax.jit(f.__wrapped__)),
    "around_vmap": lambda f: xjax.traceable(xjax.vmap(f.__wrapped__, "time")),
}


@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.sampled
def test_it_composes_with_each_transform_and_with_their_gradients(name):
    f, data = TRANSFORMS[name](spectrum), dated().drop_vars("time")
    with jax.checking_leaks():
        result = f(xjax.to_jax(data))
    assert isinstance(result.data, jax.Array)
    assert_same(result, library.spectrum(data))
    # By Parseval's theorem the whole spectrum sums to n times the sum of the squares.
    gradient = xjax.grad(lambda a: (f(a) * xr.DataArray([1, 2], dims="k")).sum())(data)
    assert_same(gradient, 6 * data, rtol=1e-4)


def test_second_derivatives_pass_through_a_masked_write():
    @xjax.traceable
    def energy(field):
        field.values[field.values < 0] = 0
        return (field**3).sum()

    curvature = xjax.hessian(energy)(series([-1.0, 2.0, 3.0]))
    np.testing.assert_allclose(curvature, np.diag([0, 12, 18]))


def test_a_scan_inside_may_carry_a_proxy():
    def f(a):
        return xjax.scan(lambda c, x: (np.maximum(c, x.values), None), jnp.zeros(3), a, dim="time")

    got = jax.jit(xjax.traceable(f))(dated())[0]
    np.testing.assert_allclose(got, dated().max("time").clip(0))


def test_dynamic_labels_stay_dynamic():
    def f(a):
        return library.from_values(a) * np.cos(a.time.dt.hour) + a.values * a.time.dt.day.data[0]

    jitted, traces = counting(xjax.traceable(f), xjax.jit, dynamic="time")
    for start in ("2020-01-01", "2021-03-05T01"):
        traces.clear()
        assert_same(jitted(dated(start)), f(dated(start)))
    assert not traces


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", list(EVERYDAY)[::4])
def test_xarrays_own_operations_are_unchanged_inside(name):
    check(name, xjax.traceable(EVERYDAY[name]))


def test_bfloat16_stays_bfloat16():
    @xjax.traceable
    def f(a):
        a.values[0] = np.finfo(a.values.dtype).eps
        return library.from_values(a)

    assert jax.jit(f)(series(dtype="bfloat16")).dtype == "bfloat16"


def test_arguments_are_left_alone_and_results_keep_their_containers():
    def f(a, raw, *, parameters, key):
        a.values[0] = raw[0] = 0
        assert isinstance(parameters["w"], jax.Array) and isinstance(key, jax.Array)
        return {"z": np.linalg.slogdet(np.diag(raw + 1)), "a": [a, "text"]}

    a, raw = series(), jnp.arange(1.0, 3.0)
    got = xjax.traceable(f)(a, raw, parameters={"w": raw}, key=jax.random.key(0))
    assert list(got) == ["z", "a"] and got["a"][1] == "text"
    assert isinstance(got["z"].logabsdet, jax.Array) and np.isclose(got["z"].logabsdet, np.log(3))
    assert got["a"][0].values.tolist() == [0, 2, 3]
    assert a.values.tolist() == [1, 2, 3] and raw.tolist() == [1, 2]


def test_jax_numpy_and_jaxs_kernels_work_inside():
    def f(a):
        own = jnp.asarray(a.data) + jnp.sin(a.data) + a.data.at[0].set(5)
        return xr.apply_ufunc(jax.lax.erf, a) + own + jax.lax.neg(xjax.unwrap(a))

    assert_same(jax.jit(xjax.traceable(f))(series()), f(series()))


def test_numpy_data_and_labels_stay_on_the_host():
    host = dated().astype("float64")
    assert_same(spectrum(host), library.spectrum(host), rtol=0, atol=0)
    weights = xjax.traceable(lambda a: np.gradient(a.x) * np.cos(a.x))(series())
    assert type(weights.data) is np.ndarray and type(spectrum(host).data) is np.ndarray


def is_unchanged(a):
    has_protocol = hasattr(xr.DataArray, "__array_function__") or hasattr(a, "__array_function__")
    kinds = [type(x) for x in (a.values, a.to_numpy(), np.fft.fft(a))]
    return isinstance(a.data, jax.Array) and kinds == [np.ndarray] * 3 and not has_protocol


def test_other_threads_and_later_calls_see_no_change():
    seen = []

    def f(a):
        other = threading.Thread(target=lambda: seen.append(is_unchanged(a)))
        other.start()
        other.join()
        seen.append(is_unchanged(a))
        raise KeyError

    with pytest.raises(KeyError):
        xjax.traceable(f)(series())
    assert [*seen, is_unchanged(series())] == [True, False, True]


def test_threads_have_calls_of_their_own():
    shared, barrier, results = series(), threading.Barrier(2, timeout=60), {}

    @xjax.traceable
    def write(a, position):
        a.values[position] = 0
        barrier.wait()
        return a

    def run(position):
        results[position] = write(shared, position).values.tolist()

    threads = [threading.Thread(target=run, args=(i,)) for i in range(2)]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert results == {0: [0, 2, 3], 1: [1, 0, 3]}


def place_of(function, words):
    lines, first = inspect.getsourcelines(function)
    return f"{library.__file__}:{first + next(i for i, x in enumerate(lines) if words in x)}"


@pytest.mark.parametrize(
    ("function", "transform", "words"),
    [
        (library.spectrum, xjax.jit, "np.fft.fft"),
        (library.spectrum, xjax.grad, "np.fft.fft"),
        (library.spectrum, lambda f: xjax.vmap(f, "time"), "np.fft.fft"),
        (library.from_values, jax.jit, "tanh"),
        (library.in_a_kernel, jax.jit, "tanh"),
    ],
)
def test_without_it_the_error_names_the_line_and_suggests_it(function, transform, words):
    with pytest.raises(jax.errors.TracerArrayConversionError) as error:
        transform(function)(dated())
    assert place_of(function, words) in message_of(error)
    assert message_of(error).count("xjax.traceable(f)") == 1
    assert_same(jax.jit(xjax.traceable(function))(dated()), function(dated()))


CONVERTING = {
    library.converting: "asarray",
    library.converting_the_labelled: "asarray",
    library.converting_in_a_kernel: "np.array",
    library.by_cell: "float(",
}


@pytest.mark.parametrize("function", CONVERTING)
@pytest.mark.parametrize(
    ("transform", "cause"), [(lambda f: f, "has left JAX"), (jax.jit, "It needs the values")]
)
def test_inside_it_leaving_jax_is_an_error_whose_fix_works(function, transform, cause):
    with pytest.raises(TypeError) as error:
        transform(xjax.traceable(function))(xjax.to_jax(dated()))
    for words in (place_of(function, CONVERTING[function]), cause, "xjax.callback(f, obj)"):
        assert words in message_of(error)
    assert "xjax.traceable(f)" not in message_of(error)
    assert_same(transform(lambda a: xjax.callback(function, a))(dated()), function(dated()))


def test_a_vectorized_kernel_may_branch_eagerly_but_not_convert():
    def each(kernel):
        return xjax.traceable(lambda a: xr.apply_ufunc(kernel, a, vectorize=True))(series())

    assert each(lambda x: x if x > 1 else -x).values.tolist() == [-1, 2, 3]
    with pytest.raises(jax.errors.TracerArrayConversionError) as error:
        each(lambda x: np.array(x) * 2)
    assert "xjax.callback(f, obj)" in message_of(error)


def test_a_branch_on_values_is_taken_eagerly_and_never_guessed():
    checking = xjax.traceable(library.checking)
    assert_same(checking(series()), series())
    with pytest.raises(ValueError, match="too large") as error:
        checking(series() * 100)
    assert "traced" not in message_of(error)
    with pytest.raises(jax.errors.TracerBoolConversionError) as error:
        jax.jit(checking)(series())
    assert place_of(library.checking, "if (") in message_of(error)
    assert "It branches on traced values" in message_of(error)


def test_it_takes_a_function():
    with pytest.raises(TypeError, match=r"traceable\(f\)\(obj\)"):
        xjax.traceable(series())


@needs("pint")
@pytest.mark.parametrize("forces_arrays", [False, True])
def test_pint_computes_on_proxies(forces_arrays):
    import pint

    units = pint.UnitRegistry(force_ndarray_like=forces_arrays)

    def speed(u, v):
        east, north = u.copy(data=units.Quantity(u.data, "m/s")), v * units.knot
        total = np.hypot(east, north).where(u > 0, 2 * east) * abs(v)
        total = total.rolling(x=1).construct("w").sum("w") + units("km/h") * u
        total.data.ito("km/h")
        return total.copy(data=total.data.magnitude)

    xjax.testing.assert_traceable(xjax.traceable(speed), dated(), dated(seed=1))


@pytest.mark.long
@pytest.mark.skipif(np.__version__ < "2", reason="SciPy dispatches to JAX from 1.14, on NumPy 2")
def test_scipy_dispatches_on_proxies(monkeypatch):
    monkeypatch.setitem(os.environ, "SCIPY_ARRAY_API", "1")
    printed = run_python("""
        import numpy as np, xarray as xr, xjax
        from scipy import fft, special, stats
        def f(a):
            x = a.values
            power = np.abs(fft.rfft(x)) ** 2
            power[0] = np.sum(stats.zscore(x) ** 3)
            scores = special.erf(x), special.logsumexp(x), stats.skew(x), np.sqrt(stats.gmean(x))
            return power, *scores
        xjax.testing.assert_traceable(xjax.traceable(f), xr.DataArray([1.0, 4.0, 2.0, 0.5]))
        print("agrees")
    """)
    assert printed == "agrees\n"


def test_the_array_api_namespace_gives_proxies():
    def f(a):
        xp = a.values.__array_namespace__()
        result = xp.zeros(3, dtype=xp.float32)
        result[1:] = np.sqrt(xp.linalg.vector_norm(a.values))
        xp.asarray(result)[2] += 1
        return result

    np.testing.assert_allclose(jax.jit(xjax.traceable(f))(series([0, 0, 4])), [0, 2, 3])


def test_xarrays_classes_are_as_they_were_after_a_call():
    def failing(a):
        raise OSError

    xjax.traceable(np.fft.fft)(xr.DataArray(jax.numpy.ones(2)))
    with pytest.raises(OSError):
        xjax.traceable(failing)(1)
    assert "__array_function__" not in {*dir(xr.DataArray), *dir(xr.Variable)}


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (lambda x: np.histogramdd([x, x[::-1]], bins=2)[0], np.float32([0, 3, 1, 2, 5])),
        (lambda x: np.einsum(x, [0], x, [0], dtype="f4"), np.uint8([200, 100, 250])),
        (lambda x: np.einsum(x, [..., 1, 0], [..., 0, 1]), np.float32([[[1, 2], [3, 4]]])),
        (lambda x: (y := x.copy(), y.flat[1:3].fill(9), y)[2], np.eye(2, dtype="f4")),
    ],
)
def test_numpys_functions_in_their_other_spellings(f, x):
    np.testing.assert_array_equal(xjax.traceable(f)(jax.numpy.asarray(x)), f(x))
