"""Each function on the NumPy list against NumPy: over its options, its dtypes and its views."""

import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import xjax
from tests.routing import numpy_options
from tests.routing.test_numpy_api import ARRAYS, CASES, find
from xjax._base.errors import XjaxError

pytestmark = pytest.mark.long

WITH_SIGNATURES = [case for case in CASES if numpy_options.has_signature(find(case[0]))]
# What xjax may refuse: an option or a dtype, of some functions. The rest must give NumPy's answer.
REFUSED = {
    "axes": "fft.fft2 fft.ifft2 fft.irfft2 fft.rfft2",  # along one axis only
    "axis": "linalg.cross",  # a tuple
    "bool": "choose ix_",  # as positions
    "dtype": "var std nanvar nanstd",  # integers
    "int32": "unwrap",
    "order": "ravel reshape",  # "K" and "A" go by the layout in memory
    "uint8": "unwrap",
}
# NumPy leaves cells undefined here, or drops an imaginary part with a warning.
UNDEFINED = {"overwrite_input": "*", "shape": "empty_like", "complex64": "histogram2d interp"}
# Calls for which an old NumPy is no yardstick, as xjax follows NumPy 2.5. The manual lists them.
OUTDATED = {}
if np.__version__ < "2":
    REFUSED["mode"] = "choose take"  # it goes by the first letter, with a warning
    REFUSED["complex64"] = "fft.ihfft fft.rfft fft.rfft2 fft.rfftn"  # it drops the imaginary part
    OUTDATED |= {"return_inverse": "unique", "uint8": "interp kron"}
if "ddof" in inspect.signature(np.corrcoef).parameters:  # these are deprecated, and do nothing
    REFUSED |= dict.fromkeys(["bias", "ddof"], "corrcoef")
if "dtype" not in inspect.signature(jnp.cov).parameters:
    REFUSED["dtype"] += " corrcoef cov"
ROUND_GIVES_ITS_INPUT = np.round(ARRAYS["i"]) is ARRAYS["i"]


def evaluate(name, arguments, plain, arrays, written):
    """The result of a call and its arrays; or with `written`, its arrays after a write to that."""
    names = {"np": np, "default": numpy_options.defaults_of(find(name)), **arrays}
    names["held"] = names["first"] = arrays[numpy_options.first_array(plain)]
    if "like" in arguments:
        names["like"] = np.asarray(eval(f"np.{name}({plain})", {"np": np, **ARRAYS}))
    result = eval(f"np.{name}({arguments})", names)
    if not written:
        return result, arrays
    for each in jax.tree.leaves(result, lambda x: hasattr(x, "shape")):
        if isinstance(each, np.ndarray):
            each[...] = 7
    return arrays


def on_both(name, arguments, plain, arrays, *, written=False):
    """What NumPy gives and what the proxies give, or None if NumPy raises."""

    def run(*values):
        return evaluate(name, arguments, plain, dict(zip(arrays, values, strict=True)), written)

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        try:
            want = run(*(each.copy() for each in arrays.values()))
        except Exception:
            return None
        try:
            return xjax.traceable(run)(*jax.device_put(list(arrays.values()))), want
        except Exception as error:
            return error, want


def fault_of(got, want):
    if isinstance(got, Exception):
        return repr(got)
    got, want = (list(map(np.asarray, jax.tree.leaves(x))) for x in (got, want))
    if len(got) != len(want):
        return f"{len(got)} arrays, not {len(want)}"
    for mine, theirs in zip(got, want, strict=True):
        # NumPy gives real eigenvalues and roots if it can, which a trace cannot know.
        kinds = (mine.dtype.kind, theirs.dtype.kind)
        if mine.shape != theirs.shape or (kinds[0] != kinds[1] and kinds != ("c", "f")):
            return f"{mine.dtype}{mine.shape}, not {theirs.dtype}{theirs.shape}"
        size = abs(theirs[np.isfinite(theirs)] * 1.0).max(initial=1)
        rtol = 2e-3 if theirs.dtype == np.float16 else 1e-4
        if not np.allclose(mine, theirs, rtol=rtol, atol=1e-5 * size, equal_nan=True):
            return f"{mine.tolist()}, not {theirs.tolist()}"
    return None


def is_listed(table, name, aspect):
    return {name, "*"} & set(table.get(aspect, "").split())


def faults_of(name, aspect, arguments, plain, arrays):
    has_yardstick = not any(is_listed(table, name, aspect) for table in (UNDEFINED, OUTDATED))
    if not has_yardstick or not (pair := on_both(name, arguments, plain, arrays)):
        return
    if isinstance(pair[0], XjaxError) and is_listed(REFUSED, name, aspect):
        return
    if fault := fault_of(*pair):
        yield f"{aspect}: np.{name}({arguments}) gives {fault}"
    elif ROUND_GIVES_ITS_INPUT and name in ("round", "around") and "int" in aspect:
        return
    elif pair := on_both(name, arguments, plain, arrays, written=True):
        is_refused = isinstance(pair[0], XjaxError) and "may share its memory" in str(pair[0])
        if not is_refused and (fault := fault_of(*pair)):
            yield f"{aspect}: a write to np.{name}({arguments}) leaves {fault}"


def used(plain):
    return {numpy_options.first_array(plain), *(x for x in ARRAYS if x in plain)}


def test_every_option_of_every_function_has_values():
    options = {p.name for name, _ in WITH_SIGNATURES for p in numpy_options.options_of(find(name))}
    assert options - numpy_options.VALUES.keys() == set()


@pytest.mark.parametrize(("name", "calls"), WITH_SIGNATURES, ids=[x for x, _ in WITH_SIGNATURES])
def test_each_option_by_keyword_and_by_position(name, calls):
    plain = calls[0]
    arrays = {key: ARRAYS[key] for key in used(plain)}
    tried = [("plain", plain), *numpy_options.calls_of(find(name), plain)]
    assert on_both(name, plain, plain, arrays)
    faults = [x for call in tried for x in faults_of(name, *call, plain, arrays)]
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize(("name", "calls"), CASES, ids=[name for name, _ in CASES])
def test_each_dtype_of_the_first_array(name, calls):
    faults = []
    for dtype in numpy_options.DTYPES:
        for plain in calls:
            first = numpy_options.first_array(plain)
            arrays = {key: ARRAYS[key] for key in used(plain)}
            arrays[first] = numpy_options.as_dtype(ARRAYS[first], dtype)
            faults += faults_of(name, dtype, plain, plain, arrays)
    assert not faults, "\n".join(faults)
