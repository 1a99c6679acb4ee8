# ruff: noqa: E501
"""NumPy-style code on the proxy, against the same code on NumPy's."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.routing import test_numpy_api as numpy_api
from tests.samples import message_of
from tests.traceable.programs import (
    A,
    B,
    as_function,
    assert_agrees,
    assert_equal_results,
    on_numpy,
)

READING = [
    "np.abs(np.fft.rfft(x)) ** 2, np.fft.ifft2(np.fft.fft2(x) * 1j).imag",
    "np.linalg.solve(x @ x.T + np.eye(3), y), np.linalg.slogdet(x[:, :3]).logabsdet",
    "x.sum(0), x.mean(axis=1, keepdims=True), x.std(ddof=1), x.var(), x.prod(1), x.max(), x.min(0), x.argmax(), x.argsort(), x.cumsum(1), x.cumprod(0)",
    "x.T, x.reshape(2, 6), x.reshape((4, -1), order='F'), x.transpose(1, 0), x.transpose([1, 0]), x.swapaxes(0, 1), x.flatten('F'), x.ravel(), x[None].squeeze(), x.flat[5], x.view()",
    "x.clip(0), x.clip(max=0.1), x.round(1), x.dot(y.T), x.take([0, 2], 1), x.repeat(2, 0), x.diagonal(), x.trace(), x.compress([True, False, True], 0), (x > 0).any(), (x * 1j).conj().imag",
    "x.astype(int), (x > 0).astype('float64'), x.astype(x.dtype, copy=False), round(x.sum(), 2), divmod(x, 0.7), 2**x, -abs(x), ~(x > 0) & (y < 0)",
    "x[1], x[-1, 2], x[:, ::-2], x[..., None], x[[2, 0]], x[[0, 1], [1, 3]], x[:, np.array([True, False, True, True])], x[[]], x[np.ix_([0], [1, 2])]",
    "i = y.argmax(1); x[np.arange(3), i], x[i[0] % 3], x[:, [i[1], i[2]]], np.take_along_axis(x, i[:, None], 1)",
    "[row * 2 for row in x], sum(x), np.stack([x[0], y[1]]), x * len(x) * x.size * np.ndim(x) * np.shape(x)[1]",
    "np.apply_along_axis(lambda v: np.sort(v)[1:] * np.exp(v[0]), 1, x), np.piecewise(x, [x < 0], [np.sin, np.cos])",
    "special.erf(x) + np.maximum.accumulate(x) + np.add.outer(x[:, 0], y[0])",
    "np.ones(4) * x + np.float64(2) / (3 + y) + [1, 2, 3, 4]",
    "np.zeros(2, like=x) + np.arange(2, like=x) + np.asarray([x[0, 0], y[0, 0]], like=x)",
    "x * (2 if isinstance(x, np.ndarray) else 3)",
    "w = np.zeros(4); t = x * w; w[:] = 1; i = np.array([0, 1]); u = x[i]; i[:] = 2; t + x * w, u",
    "np.bincount((x > 0).ravel() + 1, y.ravel(), minlength=4), np.ravel_multi_index([(x > 0) * 1, (y > 0) * 2], (2, 3))",
]  # fmt: skip
WRITING = [
    "z = x.copy(); z[0] = y[1]; z[1:, ::2] = 5; z[..., -1] = [1, 2, 3]; z[2, 1] = x.sum(); z, x",
    "z = np.zeros_like(x); z[[0, 0, 2]] = y; z[[1, 1], [0, 0]] += x[0, :2]; z",
    "z = np.zeros_like(x[0]); z[(y > 0).sum(0)] = x[1]; z",
    "z = np.zeros_like(x, int); z[0] = y[0] * 3; z[1] = 2.7; z[2] = y[None, 2] > 0; z",
    "z = x + 0; same = z; z += y; z *= 2; z[0] -= 1; z[:, 1] /= y[:, 0]; same, x",
    "s = x.sum(); t = s; s += 1; c = x[0, 0]; c *= 2; d = x[1, 1]; x[1, 1] = 0; s, t, c, d, x",
    "z = np.zeros_like(x[0, 0]); same = z; z += y[0, 0]; same",
    "z = x.astype(x.dtype); z[0] = 0; u = +x; u[1] = 0; v = x[[0, 1, 2]]; v[2] = 0; w = x.flatten(); w[0] = 0; z, u, v, w, x",
    "z = np.empty_like(x); z[...] = y; z[0] = 1; z, y",
    "z = np.zeros_like(x); np.multiply(x, y, out=z); np.cumsum(z, 0, out=z); z.clip(0, out=z); z",
    "np.divide(x, y * (y > 0), out=np.zeros_like(x), where=y > 0), np.log(x, out=y.copy(), where=x > 0)",
    "np.copyto(x, y[0], where=y > 0); np.putmask(y, x < 0, [1, 2]); x, y",
    "np.put(x, [1, 1, -1], y[0, :3]); x.put(14, 7, 'wrap'); np.place(y, y > 0, x[2]); x, y",
    "np.fill_diagonal(x, y[0]); np.put_along_axis(y, x.argmin(1)[:, None], 9, 1); x, y",
    "np.add.at(x, [0, 0, 1], y); np.maximum.at(y, (0, [1, 1]), x[0, :2]); np.subtract.at(y, 1, 2); x, y",
    "x.sort(); y[0].fill(x[0, 0]); z = np.where(y > 0, y, np.nan); np.nan_to_num(z, copy=False); x, y, z",
    "x -= b; a",
]  # fmt: skip
MASKED = [
    "x[x < 0] = 0; y[y > x] = x.max(); y[0][x[0] > 0] = np.nan; x, y",
    "x[y[:, 0] > 0] = y[1]; x[:, y[0] > 0] = 2; y[..., x[1] > 0] = -1; y[x[:, 1] > 0, 1] = 3; x, y",
    "m = x > 0; z = np.zeros_like(x); z[m] = np.log(x[m]) / np.sqrt(x[m]) + y[m]; z[~m] = -y[~m] * x.max(); z",
    "x[x < 0] = -x[x < 0]; y[(y > 0) & (x < 1)] *= 2; y[:, x[0] > 0.2] += 1; x, y",
    "m = y > 0; x[m] = np.where(x[m] > 0, x[m].clip(0, 0.5), y[m]); x",
    "m = y > 0; x[m].sum(), x[m].mean(), np.std(x[m], ddof=1), x[m].max(), np.nanmin(x[m]), np.sqrt(y[m]).prod(), (x[m] > 0).any(), x[m[:, 0]].mean()",
    "at = np.where(x > 0); y[at] = np.sqrt(x[at]); (i,) = np.nonzero(x[0] > 0); x[:, i] = 0; y[1][np.where(x[1] < 0)[0]] = 5; x, y",
]  # fmt: skip
VIEWS = [
    "row = x[0]; row[1:] = y[0, 1:]; row *= 2; x, a",
    "part = x[1:, ::-1]; x[2] = y[0]; part[0][:2] += 1; part, x",
    "x.T[0] = y[:, 0]; np.moveaxis(x, 1, 0)[1] = 3; np.flip(x)[0, :2] = y[0, :2]; np.expand_dims(x, 0)[0, 1, 3] = 9; x",
    "x.flat[[1, 6]] = y[0, :2]; x",
    "for row in x: row -= row.mean(); a",
    "a.values[0] = 1; a.data[a.data < 0] = 0; a.values += y; a, x",
    "row = x[0]; a[0, 1] = 5; a += b; row, x",
    "a.values = y * 2; x[0] = 0; a, x",
    "d = a.to_dataset(); d['a'].values[0] = 0; d",
    "c = a.copy(); c.values[0] = 0; e = a.astype(a.dtype); e.values[1] = 0; f = a.isel(x=[0, 1, 2]); f[2] = 0; a, c, e, f",
    "flat = x.copy().reshape(-1); flat[::5] = 0; flat.reshape(3, 4)",
]  # fmt: skip
KERNELS = [
    "def kernel(v):\n v = v.copy()\n v[v < 0] = 0\n v[..., 0] = np.sum(v, -1)\n return v; xr.apply_ufunc(kernel, a, input_core_dims=[['x']], output_core_dims=[['x']])",
    "def kernel(v):\n v *= 2\n return v; xr.apply_ufunc(kernel, a.to_dataset())",
    "xr.apply_ufunc(lambda u, v, w: (np.dot(u, v) * w, np.ptp(u)), a, b, kwargs={'w': 2}, input_core_dims=[['y'], ['y']], output_core_dims=[[], []], vectorize=True)",
    "xr.apply_ufunc(lambda u, scale: np.exp(u) * scale, a, kwargs={'scale': y.max()}), xr.apply_ufunc(np.hypot, a, y)",
    "spread = lambda v, axis: np.sqrt(np.nanvar(v, axis)); a.reduce(spread, 'x'), a.coarsen(y=2).reduce(spread), a.groupby(a.y > 1).reduce(spread), a.rolling(y=2).reduce(lambda v, axis: np.nansum(v, axis))",
]  # fmt: skip
BACK_INTO_XARRAY = [
    "a.copy(data=x * 2), xr.DataArray(y, dims=['p', 'q']), xr.Dataset({'v': (a.dims, x)}), a.to_numpy() + a.variable.values",
    "a + y, y + a, a.where(y > 0, x.min()), a.fillna(y[0, 0]), xr.where(y > 0, a, b), a.clip(y.min(), y.max() / 3), np.hypot(y, a)",
    "c = a.drop_vars('y'); c.isel(y=y[0].argmax()), c.shift(y=1, fill_value=y[0, 0]), xr.full_like(a, y[0, 0]), a.interp(y=np.squeeze(1.5 + y[0, :1] / 9)).data",
    "c = a.copy(); c[0] = y[1]; c.loc[30] = y[0, 0]; c",
    "c = a.copy(data=np.sin(x)); c.rolling(y=2).sum(), c.groupby(c.y > 1).mean(), c.weighted(abs(b)).mean(), c.cumsum('x')",
]  # fmt: skip
ON_LABELLED = [
    "np.fft.ifftshift(np.flip(a, axis=[1]), axes=[1]), np.fft.rfft(a.variable).real",
    "np.mean(a), np.sum(a, axis=0), np.round(a, 1), np.clip(a, y.min(), 0), np.squeeze(a), np.real(a), np.argsort(a)",
    "np.nanmean(a), np.where(a > 0, a, y), np.concatenate([a, b]), np.diff(a), np.zeros_like(a), np.median(a, 0), np.dot(a, b.T), np.isclose(a, b), np.array_equal(a, a)",
    "square = a[:, :3]; np.linalg.inv(square), np.linalg.norm(a), np.take(a, [2, 1, 0], 0), np.linalg.eigvalsh(square)",
    "np.copyto(a.values, b); np.cumsum(a.x) * a, np.gradient(a, a.y, axis=1)",
]  # fmt: skip


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "source", READING + WRITING + MASKED + VIEWS + KERNELS + BACK_INTO_XARRAY + ON_LABELLED
)
@pytest.mark.sampled
def test_a_program_gives_numpys_result_and_gradient(source):
    assert_agrees(source)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "calls"), numpy_api.CASES, ids=[x for x, _ in numpy_api.CASES])
def test_each_of_numpys_functions_takes_proxies_and_dataarrays(name, calls):
    def run(arrays, call, unwrap):
        arrays = {key: x.values if unwrap else x for key, x in arrays.items()}
        return eval(f"np.{name}({call})", {"np": np, **arrays})

    def kinds(result):
        items = jax.tree.leaves(result, lambda x: isinstance(x, xr.DataArray))
        return [getattr(x, "dims", None) for x in items]

    host = {key: xr.DataArray(x) for key, x in numpy_api.ARRAYS.items()}
    for call, unwrap in ((call, unwrap) for call in calls for unwrap in (True, False)):
        # NumPy looks for arrays in a tuple of keys, but not in a list.
        call = f"tuple({call})" if name == "lexsort" else call
        if not unwrap and name in ("nonzero", "trim_zeros"):
            continue  # NumPy mislabels the first, and the second is refused
        try:
            want = run(host, call, unwrap)
        except Exception:
            assert not unwrap  # NumPy itself trips over some DataArrays
            continue
        got = xjax.traceable(run)(xjax.to_jax(host), call, unwrap)
        assert kinds(got) == kinds(want), call
        numpy_api.assert_close(got, want)


OUTDATED = [
    "flat = x.ravel(); flat[0] = 9; x",
    "flat = x.reshape(-1); x[0] = 9; flat",
    "wide = np.broadcast_to(x, (2, 3, 4)); x[0] = 9; wide + 1",
    "left, right = np.split(x, 2, axis=1); left[:] = 0; a",
    "u, v = np.broadcast_arrays(x, y); y[0] = 9; v",
    "row = x[y[:, 0].argmax()]; row[0] = 9; x",
    "a.isel(x=0).values[:] = 9; a",
    "c = a.transpose(); x[0] = 9; c.mean()",
    "c = a.copy(deep=False); c.values[0] = 9; a.copy()",
    "c = a.rename('c').stack(z=['x', 'y']); c[0] = 9; a.rolling(y=2).sum()",
    "c = a.sel(x=10); c += 1; jax.jit(abs)(a)",
    "c = a.expand_dims('z'); x += 1; xjax.vmap(abs, 'x')(c)",
    "z = x.copy(); c = xr.DataArray(z); z[0] = 9; c",
    "def kernel(v):\n v[0] = 9\n return v; xr.apply_ufunc(kernel, a, input_core_dims=[['x']], output_core_dims=[['x']]); a",
]  # fmt: skip


@pytest.mark.parametrize("source", OUTDATED)
@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_a_write_that_numpy_would_show_elsewhere_is_refused_when_that_is_read(source, transform):
    with pytest.raises(ValueError, match="may share its memory"):
        transform(xjax.traceable(as_function(source)))(*xjax.to_jax((A, B)))


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("x[x > 0]", "size of the result would depend"),
        ("x[x > 0] + y[y > 0]", "size of the result would depend"),
        ("x[x > 0] + y[0]", "size of the result would depend"),
        ("len(x[x > 0])", "size of the result would depend"),
        ("np.median(x[x > 0])", "size of the result would depend"),
        ("y[y > 0] = x[x > 0]; y", "size of the result would depend"),
        ("m = x > 0; v = y[m]; m[0] = True; x[m] = v; x", "size of the result would depend"),
        ("np.where(x > 0)", "size of the result would depend"),
        ("rows, columns = np.where(x > 0); x", "size of the result would depend"),
        ("x[x > 0] = y[0]; x", "their number would depend"),
        ("z = np.zeros(4); z += x[0]; z", "np.zeros_like(x)"),
        ("x.astype(str)", "JAX holds only numbers"),
        ("x.view('int32')", "has no JAX form"),
        ("x * np.ma.masked_less([1, 2, 3, 4], 2)", "x.filled(np.nan)"),
        ("x[3]", "out of bounds"),
        ("x[:, [4]] = 0; x", "out of bounds"),
        ("z = x.astype(int); z += 0.5; z", "Cannot cast"),
        ("a.assign_attrs(top=f'{x.max():.1f}')", "Writing values into the label"),
        ("a.assign_coords(edge=str(x[0, 0]))", "Writing values into the label"),
        ("np.trim_zeros(a[0])", "size of the result would depend"),
        ("x.flags", "needs a real NumPy array"),
        ("jax.lax.sin(x)", "xjax.unwrap(obj)"),
    ],
)
def test_what_a_trace_cannot_do_is_refused(source, words):
    with pytest.raises(Exception) as error:
        jax.jit(xjax.traceable(as_function(source)))(A, B)
    assert words in message_of(error)


def test_a_primitive_never_takes_a_proxy_for_a_constant():
    with pytest.raises(Exception) as error:
        jax.grad(xjax.traceable(lambda a: jax.lax.sin(a.data).sum()))(xjax.to_jax(A))
    assert "xjax.unwrap(obj)" in message_of(error)


@pytest.mark.parametrize(
    "source",
    [
        "x[x > 0], np.where(x > 0), x * (2 if x.max() > 0 else 3), x[: int(x.argmax()) % 3], x * float(y[0, 0])",
        "x[x > 0] = np.arange((x > 0).sum().item()); x * (0.5 in x)",
        "a.assign_attrs(top=f'{x.max():.1f} {x.argmax()} {x.astype(int).tolist()}')",
    ],
)
def test_eagerly_the_values_are_at_hand(source):
    f = as_function(source)
    assert_equal_results(xjax.traceable(f)(*xjax.to_jax((A, B))), on_numpy(f))


@xjax.debug.unchecked()
def test_unchecked_a_traced_position_out_of_range_spoils_a_count():
    def count(cells):
        return np.bincount(np.ravel_multi_index([cells, cells], (2, 2)), cells * 1.0, minlength=4)

    assert np.isnan(jax.jit(xjax.traceable(count))(np.int32([0, 2]))).all()
