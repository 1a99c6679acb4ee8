# ruff: noqa: E501
"""Each entry of the lists of NumPy's functions and ufuncs, against NumPy."""

import contextlib
import functools
import io
import warnings

import jax
import jax.numpy as jnp
import jax.scipy.special
import numpy as np
import pytest
import scipy.special
import xarray as xr

import xjax
from tests.samples import message_of
from xjax._base.errors import XjaxError
from xjax._routing.duck import with_ducks
from xjax._routing.numpy_api.functions import FUNCTIONS
from xjax._routing.numpy_api.special import SPECIAL_FUNCTIONS
from xjax._routing.numpy_api.ufuncs import UFUNCS

pytestmark = pytest.mark.long

ARRAYS = {
    "m": np.float32([[4, 1, -2], [0.5, 5, 1], [-1, 2.5, 6]]),  # not symmetric
    "v": np.float32([3, -1, 2]),
    "gaps": np.float32([[1, np.nan, 3], [np.nan, 2, np.inf]]),
    "cube": np.float32(np.arange(8) ** 2).reshape(2, 2, 2),
    "i": np.int32([2, 0, 1]),
    "small": np.int8([100, 100, -7]),
    "octets": np.uint8([5, 200]),
    "z": np.complex64([1 + 2j, -1j, 3]),
}

# Names, then the calls to make of each.
CALLS = {
    "all any argmax argmin amax amin max min mean median ptp count_nonzero": ["m", "m, 1", "m, axis=0, keepdims=True"],
    "sum prod cumsum cumprod nansum nanprod nancumsum nancumprod": ["m, 0", "gaps, axis=1", "small", "small, dtype='int8'"],
    "var std nanvar nanstd": ["m, 0, ddof=1", "z", "v, ddof=3", "m, where=[True, False, True]"],
    "nanmax nanmin nanmean nanmedian nanargmax nanargmin": ["gaps, 1", "gaps, axis=0, keepdims=True"],
    "quantile nanquantile": ["m, [0.2, 0.5], 0", "m, q=0.4, method='hazen', keepdims=True", "i, 0.5, method='lower'"],
    "percentile nanpercentile": ["m, [20, 50], axis=1", "v, 50, method='nearest'"],
    "cumulative_sum cumulative_prod": ["small", "m, axis=1, include_initial=True"],
    "average": ["m, 1, [1, 2, 3]", "m, axis=0, weights=v, returned=True"],
    "sort argsort": ["m", "m, 0, kind='stable'", "gaps, axis=None, kind='quicksort'"],
    "partition argpartition": ["v, 1", "m, [0, 2], axis=0"],
    "around round": ["m", "m / 7, 2", "small, -1", "i, decimals=1"],
    "fix": ["m / 2"],
    "clip": ["m, 0, 2", "m, a_min=[0, 1, 2], a_max=None", "small, None, 50"],
    "ravel": ["m", "m, order='F'", "m, 'F'"],
    "reshape": ["m, [1, 9]", "cube, (4, 2), order='F'"],
    "copy zeros_like ones_like": ["m", "m, order='F', subok=True"],
    "full_like": ["m, 2", "i, 2.5, float, shape=(2,)"],
    "empty_like": ["m[:0]"],
    "angle real imag iscomplex isreal iscomplexobj isrealobj sort_complex": ["z", "v"],
    "argwhere flatnonzero nonzero": ["i", "m > 1"],
    "atleast_1d atleast_2d atleast_3d": ["v", "v, m"],
    "diag diagflat tril triu diagonal trace": ["m", "m, 1"],
    "diag_indices_from tril_indices_from triu_indices_from flip fliplr flipud matrix_transpose transpose rot90 ndim shape size i0 sinc squeeze unstack": ["m"],
    "isneginf isposinf nan_to_num": ["gaps", "-gaps"],
    "cov corrcoef": ["m", "m, rowvar=False"],
    "diff": ["m", "m, 2, axis=0", "v, prepend=[0, 1]", "v, prepend=0", "v, append=-1"],
    "ediff1d": ["v, to_end=[9]"],
    "gradient": ["v", "m, [0, 1, 3], axis=1"],
    "trapezoid trapz": ["m, [0, 1, 3]", "m, dx=2, axis=0"],
    "unwrap": ["m * 2", "m, period=3, axis=0"],
    "unique": ["m.round()", "small, return_counts=True"],
    "unique_all unique_counts unique_inverse": ["small[1:2]"],
    "unique_values": ["small[:2]"],
    "trim_zeros": ["i[1:]"],
    "bincount": ["i", "i, [0.5, 1, 2], minlength=5"],
    "digitize": ["v, [0, 1, 2]", "v, bins=[2, 1, 0], right=True"],
    "searchsorted": ["i[1:], [0.5, 1], side='right'"],
    "histogram": ["m, [-5.0, 0, 2, 9]", "v, 2, (-1, 3), True", "v, bins=2, weights=[1.0, 2, 3]"],
    "histogram_bin_edges": ["v, 4"],
    "histogram2d": ["v, m[0], [2, 3]", "v, m[0], [[-2.0, 0, 4], [-3.0, 0, 2, 5]], None, True"],
    "histogramdd": ["m[:, :2], 2"],
    "interp": ["[0.5, 9], [0, 1, 2], v", "v, [0, 1], [5, 6], left=0, right=1", "[0, 0.5, 2], [0, 1, 2], gaps[0]", "i + 1_700_000_000, [1_700_000_000, 1_700_000_004], [0, 1]", "v, [0, 1], [5, 6], period=1.5"],
    "allclose isclose array_equal array_equiv append dot inner outer kron vdot convolve correlate cross polyadd polysub polymul polyval": ["v, v + 1", "v, [3, -1, 2]"],
    "append dot inner outer kron isclose convolve polyadd polymul": ["v, -1", "v, 300"],
    "intersect1d setdiff1d setxor1d union1d": ["i, [1, 7]"],
    "isin": ["small, [100, 356]", "m, v, invert=True", "octets, small"],
    "tensordot": ["m, cube[0, 0, 0] * m, [[0], [1]]", "m, v, 1"],
    "einsum": ["'ij,j', m, v, optimize=True", "m, [0, 1], v, [1], [0]", "'i,i', i, v, dtype=float, casting='unsafe'"],
    "concatenate stack hstack vstack dstack column_stack": ["[v, v + 1]", "(v, [1, 2, 3])"],
    "hstack": ["[v, -1]"],
    "block": ["[[m, m], [m, m]]"],
    "split array_split hsplit vsplit": ["m, 3", "m, [1]"],
    "dsplit": ["cube, 2"],
    "broadcast_arrays": ["v, m"],
    "broadcast_to": ["v, [2, 3]", "v, (1, 3), subok=True"],
    "expand_dims": ["v, [0, 2]"],
    "moveaxis swapaxes rollaxis": ["cube, 2, 0"],
    "roll": ["m, 1", "m, [1, 2], axis=[0, 1]"],
    "repeat": ["v, 2", "m, [1, 0, 2], axis=1"],
    "tile resize": ["v, [2, 2]"],
    "pad": ["v, [1, 2]", "m, 1, 'reflect'", "v, 1, constant_values=(7, 8)", "v, 2, 'mean', stat_length=2"],
    "delete": ["m, [0, 2], 1"],
    "insert": ["v, 1, [8, 9]"],
    "take": ["m, [2, -1], axis=1", "v, [4, -1], mode='wrap'", "v, [4, -1], mode='clip'"],
    "take_along_axis": ["m, i[:, None], 1"],
    "choose": ["i, [v, v + 1, [7, 8, 9]]"],
    "compress": ["[True, False, True], m, 1"],
    "extract": ["m > 1, m"],
    "select": ["[v > 2, v < 0], [v, -v], 9"],
    "piecewise": ["v, [v < 0, v > 2], [0, lambda x: x * 2, 1]"],
    "where": ["v > 0, v, [7, 8, 9]", "v > 0"],
    "ix_ meshgrid": ["i, i[:2]"],
    "lexsort": ["(v, small)"],
    "linspace geomspace logspace": ["v[0], 5, 4"],
    "ravel_multi_index": ["(i, i[::-1]), (3, 4), order='F'"],
    "unravel_index": ["i + 3, (2, 3)", "i + 3, (2, 3), order='F'"],
    "packbits": ["v > 0", "v > 0, bitorder='little'"],
    "unpackbits": ["octets"],
    "poly polyder polyint vander": ["v"],
    "roots": ["v[:2]"],
    "polydiv": ["v, v[:2]"],
    "polyfit": ["[0, 1, 3], v, 1"],
    "apply_along_axis": ["lambda x: x[0] * x[1:], 1, m"],
    "apply_over_axes": ["lambda x, axis: x.sum(axis), cube, [0, 2]"],
    "astype": ["v, 'int8'"],
    "can_cast": ["v, 'int8'"],
    "lib.stride_tricks.sliding_window_view": ["m, 2, axis=1", "m, (2, 2), writeable=False"],
    "emath.sqrt emath.log emath.log2 emath.log10": ["v * v", "v", "z"],
    "emath.arccos emath.arcsin emath.arctanh": ["v / 4", "z + 0.5j"],
    "emath.power": ["v * v, 0.5", "v, 0.5"],
    "linalg.cholesky linalg.eigvalsh": ["m"],
    "linalg.eigvalsh": ["m, 'U'", "m * z", "m, UPLO='L'"],
    "linalg.eigh linalg.eig": ["m * np.eye(3, dtype='f4') + m * np.tri(3, k=-9)"],
    "linalg.eigvals": ["m * np.tri(3, dtype='f4').T"],
    # As booleans the whole of m is singular, and its condition number is only rounding.
    "linalg.cond": ["m * np.tri(3, dtype=bool)"],
    "linalg.det linalg.inv linalg.pinv linalg.slogdet linalg.svdvals linalg.qr linalg.matrix_rank linalg.diagonal linalg.trace linalg.matrix_transpose linalg.matrix_norm linalg.vector_norm": ["m"],
    "linalg.norm": ["m", "m, 1, 0", "m, axis=(0, 1), keepdims=True"],
    "linalg.svd": ["m, compute_uv=False"],
    "linalg.solve linalg.matmul linalg.vecdot linalg.cross linalg.tensorsolve": ["m, v"],
    "linalg.lstsq": ["m[:, :2], v, rcond=None", "m, v, rcond=None"],
    "linalg.outer": ["v, v"],
    "linalg.tensordot": ["m, m"],
    "linalg.tensorinv": ["m, 1"],
    "linalg.matrix_power": ["m, 3"],
    "linalg.multi_dot": ["[m, m, v]"],
    "fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft": ["m", "m, 4, axis=0, norm='ortho'"],
    "fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2 fft.fftn fft.ifftn fft.rfftn fft.irfftn": ["m", "m, s=[2, 4], axes=[0, 1]"],
    "fft.fftshift fft.ifftshift": ["m", "m, axes=[1]"],
}  # fmt: skip
# Their results are text or files, and tests below check them.
OTHERS = "array_repr array_str einsum_path save savez"


def find(name):
    try:
        return eval(f"np.{name}")
    except AttributeError:
        return None


CASES = [
    (name, calls)
    for names, calls in CALLS.items()
    for name in names.split()
    if find(name) in FUNCTIONS
]


def assert_close(got, want, rtol=2e-5):
    got, want = jax.tree.leaves(got), jax.tree.leaves(want)
    for mine, theirs in zip(map(np.asarray, got), map(np.asarray, want), strict=True):
        assert mine.shape == theirs.shape
        assert mine.dtype.kind == theirs.dtype.kind or mine.dtype.kind == "c"
        np.testing.assert_allclose(mine, theirs.astype(mine.dtype), rtol, 1e-5)


def test_every_function_on_the_list_has_a_case():
    names = [name for name, _ in CASES] + OTHERS.split()
    assert set(FUNCTIONS) - set(map(find, names)) == set()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("name", "calls"), CASES, ids=[name for name, _ in CASES])
def test_function_matches_numpy(name, calls):
    for call in calls:

        def run(arrays, source=f"np.{name}({call})"):
            return eval(source, {"np": np, **arrays})

        assert_close(with_ducks(run, jax.device_put(ARRAYS)), run(ARRAYS))


def test_functions_that_describe_or_save_an_array():
    matrix, file = jnp.asarray(ARRAYS["m"]), io.BytesIO()
    assert with_ducks(np.array_str, matrix) == np.array_str(ARRAYS["m"])
    assert with_ducks(np.array_repr, matrix) == np.array_repr(ARRAYS["m"])
    assert with_ducks(np.einsum_path, "ij,jk", matrix, matrix)[0][-1] == (0, 1)
    for save, read in ((np.save, np.load), (np.savez, lambda x: np.load(x)["arr_0"])):
        with_ducks(save, file := io.BytesIO(), matrix)
        np.testing.assert_array_equal(read(io.BytesIO(file.getvalue())), matrix)


def test_a_singular_matrix_raises_eagerly_as_on_numpy():
    for function in (np.linalg.inv, np.linalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            with_ducks(function, jnp.zeros((2, 2)))


def test_eigenvectors_are_those_of_one_triangle():
    values, vectors = with_ducks(np.linalg.eigh, jnp.asarray(ARRAYS["m"]), "U")
    upper = np.triu(ARRAYS["m"]) + np.triu(ARRAYS["m"], 1).T
    np.testing.assert_allclose(vectors * values @ vectors.T, upper, atol=1e-5)


EDGES = [
    np.float32([0, 0.5, -0.5, 1, -1, 2, -3.5, 30, 1e-6, -1e10, np.inf, -np.inf, np.nan]),
    np.int32([0, 1, -1, 2, -7, 31, 33, 65, 300]),
    np.int8([0, 1, -1, 7, 127, -128]),
    np.uint8([0, 1, 9, 255]),
    np.array([False, True]),
    np.complex64([0.5 + 2j, -3 - 0.25j, 2 + 1j, 2 - 1j, complex(np.nan, 1)]),
]


def compare_on_grid(ufunc, values, rtol):
    grid = [each.ravel() for each in np.meshgrid(*[values] * ufunc.nin)]
    if ufunc.signature:
        grid = [np.resize(values[:4], (3, 3))] * 2
    if ufunc is np.power and values.dtype.kind == "i":
        grid[1] = abs(grid[1] // 2)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        try:
            want = ufunc(*grid)
        except TypeError:
            with pytest.raises(TypeError):
                with_ducks(ufunc, *jax.device_put(grid))
            return
        got = with_ducks(ufunc, *jax.device_put(grid))
        if values.dtype.kind in "biu" and jax.tree.leaves(want)[0].dtype.kind == "f":
            # NumPy takes float16 or float64 for integers, and JAX float32.
            want = ufunc(
                grid[0].astype("f4"),
                *(x.astype("i4" if ufunc is np.ldexp else "f4") for x in grid[1:]),
            )
        if ufunc is np.sign and values.dtype.kind == "c":  # as NumPy 2 defines it
            want = grid[0] / abs(grid[0])
        defined = grid[0] != 0 if ufunc is np.reciprocal else ...
        if values.dtype.kind == "c":
            got, want = jax.tree.map(
                lambda x: np.where(np.isnan(x), np.nan, x).astype(x.dtype), (got, want)
            )
        assert_close(*jax.tree.map(lambda x: np.asarray(x)[defined], (got, want)), rtol)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc_matches_numpy_on_each_kind_of_dtype(ufunc):
    # These outgrow int32, which is an error by default. Unchecked, they wrap as NumPy's int32 does.
    with xjax.debug.unchecked() if ufunc in (np.left_shift, np.power) else contextlib.nullcontext():
        for values in EDGES:
            compare_on_grid(ufunc, values, 2e-5)


@pytest.mark.parametrize("name", [x for x in SPECIAL_FUNCTIONS if hasattr(jax.scipy.special, x)])
def test_special_function_matches_scipy(name):
    values = np.float32(
        [1, 2] if name == "expn" else [0.125, 0.5, 0.75] if name == "hyp2f1" else [0.25, 0.75, 2.5]
    )
    compare_on_grid(getattr(scipy.special, name), values, 5e-4)


METHODS = [
    "np.add.reduce(m, 1)", "np.add.reduce(small)", "np.multiply.reduce(m, axis=None, keepdims=True)",
    "np.maximum.reduce(gaps, initial=2)", "np.fmin.reduce(gaps, 1)", "np.logical_or.reduce(i)",
    "np.subtract.reduce(m)", "np.hypot.reduce(m, (0, 1))", "np.bitwise_or.reduce(i[:0])",
    "np.logical_xor.reduce(v)", "np.add.accumulate(small)", "np.maximum.accumulate(m, axis=1)",
    "np.logaddexp.accumulate(v)", "np.add.reduceat(m, [0, 2, 1], axis=1)", "np.subtract.outer(v, m)",
]  # fmt: skip


@pytest.mark.parametrize("source", METHODS)
def test_ufunc_method_matches_numpy_under_jit(source):
    def run(arrays):
        return eval(source, {"np": np, **arrays})

    assert_close(jax.jit(lambda arrays: with_ducks(run, arrays))(ARRAYS), run(ARRAYS))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (np.real_if_close, "numpy.real_if_close cannot run"),
        (np.frompyfunc(lambda x: -x, 1, 1), "has no JAX form"),
        (scipy.special.struve.outer, "struve cannot run"),
        (lambda a: np.sqrt(a, where=a > 0), "sqrt(where=...)"),
        (lambda a: np.sum(a, out=np.zeros(())), "cannot be written to"),
        (lambda a: np.add.at(a, [0], 1), "cannot be written to"),
        (lambda a: np.sort(a, order="field"), "numpy.sort(order=...)"),
        (lambda a: np.unwrap(a.astype("u1")), "does not take these arguments"),
        (np.emath.sqrt, "dtype of the result would depend"),
        (np.unique, "size of the result would depend"),
    ],
)
def test_the_rest_is_refused_by_name(function, words):
    arguments = [jnp.ones(3)] * (2 if getattr(function, "__name__", "") == "outer" else 1)
    with pytest.raises((XjaxError, jax.errors.ConcretizationTypeError)) as error:
        jax.jit(lambda *arrays: with_ducks(function, *arrays))(*arguments)
    assert words in message_of(error)


def test_a_ufunc_of_another_library_is_not_taken_for_scipys():
    numba = pytest.importorskip("numba")

    @numba.vectorize(["float32(float32)"])
    def gamma(x):
        return x**2.2

    with pytest.raises(XjaxError, match="gamma cannot run"):
        gamma.ufunc(xr.DataArray(jnp.ones(2)))


PRODUCTS = [
    np.matmul,
    np.dot,
    np.inner,
    np.tensordot,
    np.cov,
    np.linalg.solve,
    lambda a, b: np.convolve(a[0], b[0]),
]


@pytest.mark.parametrize("product", PRODUCTS)
def test_products_ask_for_full_precision_unless_the_user_has_chosen(product):
    def lowered():
        gradient = jax.grad(lambda a: (with_ducks(product, a, a) ** 2).sum())
        return jax.jit(gradient).lower(ARRAYS["m"]).as_text()

    assert "HIGHEST" in lowered() and "DEFAULT" not in lowered()
    with jax.default_matmul_precision("bfloat16"):
        assert ("HIGHEST" in lowered()) == (product in (np.cov, np.linalg.solve))


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (np.polyval, (np.int32([1, 0, 1]), np.int32([3, 4097]))),
        (np.linalg.matrix_power, (np.int32([[1, 1], [1, 0]]), 41)),
        (np.geomspace, (np.int32([3, 7]), np.int32([5, 41]), 2)),
        (functools.partial(np.geomspace, dtype="int32"), (np.int32(3), 5, 4)),
    ],
)
def test_whole_numbers_come_out_exactly(function, args):
    got = with_ducks(function, jnp.asarray(args[0]), *args[1:])
    np.testing.assert_array_equal(got, function(*args))


def test_the_slope_of_expn_takes_a_traced_order():
    slope = jax.jit(jax.grad(lambda n, x: with_ducks(scipy.special.expn, n, x), 1))(2.0, 0.5)
    np.testing.assert_allclose(slope, -scipy.special.exp1(0.5), rtol=1e-4)
