"""Judging one step of a chain by xarray's own code on NumPy.

Each step is judged alone: NumPy gets the very input that JAX had. Otherwise a rounding error in
one step would rightly flip a comparison in the next, and no tolerance could allow for that.

A rounded value is right if it is close to NumPy's, in the same dtype or in 64 bits. "Close" is
measured for each cell, by how far NumPy's own answer moves when the inputs change in their last
digits. So a cancelling sum is forgiven, but a tiny value that is lost beside a huge one is not.
"""

import functools
import re
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr

import xjax
from tests.generated.exemptions import STEPS, applied, exempt
from tests.generated.operations import HELPERS
from tests.manual import listed_refusals
from xjax._base.errors import XjaxError

# NumPy's errors that depend on the values. A compiled program raises them as it runs.
CHECKS_ON_VALUES = re.compile(
    "All-NaN slice|negative integer powers|out of bounds for|cannot contain missing values"
    "|not all values found|interpolation range|infs or NaNs|must not exceed"
)
# Where NumPy-backed xarray trips over an empty array or a boolean, JAX data may give the answer.
NUMPY_CANNOT = re.compile(
    "on size 0 inputs|out of bounds for axis . with size 0|boolean subtract|from an empty axes"
    "|only integer scalar arrays|float division by zero|unsupported in linalg"
    "|out of bounds for array of dimension 0|ufunc 'move_exp|ufunc 'isnan'|no callable sqrt"
    "|conflicting dimension sizes|window shape cannot be larger|unexpected number of dimensions"
    "|of unsized object|first argument to .rolling must be|cannot reshape array of size 0"
    "|not a subset of the DataArray dimensions"
    # xarray's variance of objects, which booleans become in a padded window, drops an axis.
    r"|broadcast together with shapes \((\d+),\d+\) \(\1,\1\)"
    r"|broadcast together with shapes \((\d+),(\d+),\d+,\d+\) \(\2,\3,\2,\3\)"
)
# Beside data with no cells, these are the calls in which the two sides can meet different faults.
TWO_FAULTS = (
    "polyval.*could not convert string|array of real numbers|to unpack|max_gap.*Expected value of"
    f"|{NUMPY_CANNOT.pattern}"
)
# Beyond these, a square leaves the range of float32.
SMALLEST, LARGEST = 1e-18, 1e18
# The operations that multiply values with each other on the way to their result.
SQUARING = re.compile(r"std|var|cov|corr|prod|norm|polyfit|square|dot|@|cubic|quadratic")


class Inputs(NamedTuple):
    """What a step computes on. `spare` holds the values that `b` is made from."""

    a: object
    spare: object
    n: object
    s: object


def variables_of(obj):
    if isinstance(obj, xr.Dataset):
        return {name: obj.variables[name] for name in obj.data_vars}
    return {None: obj.variable}


def map_data(change, obj):
    changed = {name: change(variable.data) for name, variable in variables_of(obj).items()}
    return obj.copy(data=changed if isinstance(obj, xr.Dataset) else changed[None])


def partner(inputs):
    """`b`, which is like `a` and has the spare values."""

    def resized(like):
        values = inputs.spare[np.arange(like.size).reshape(like.shape) % len(inputs.spare)]
        return jax.device_put(values) if isinstance(like, jax.Array) else values

    return map_data(resized, inputs.a)


def evaluate(source, inputs, b=None):
    """The result of one step, or the error that it raised."""
    # `xr.where(keep_attrs=True)` can edit the attrs of its argument's coords.
    names = HELPERS | inputs._asdict() | {"a": inputs.a.copy(deep=False)}
    if re.search(r"\bb\b", source):
        names["b"] = partner(inputs) if b is None else b
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            return eval(source, names)
    # Inside `traceable`, a `try` may catch a tracer's errors only if it names one of them.
    except (jax.errors.TracerArrayConversionError, Exception) as error:
        return error


def is_inexact(array):
    return jnp.issubdtype(array.dtype, jnp.inexact)


def as_numpy_has_it(array):
    return array.astype("float32") if array.dtype == jnp.bfloat16 else array


def in_64_bits(array):
    return (
        array.astype(np.result_type(as_numpy_has_it(array), "f8")) if is_inexact(array) else array
    )


def as_float32_has_it(array):
    return in_64_bits(array.astype("float32") if array.dtype.kind in "iu" else array)


@functools.cache
def sums_booleans_for_their_mean():
    with xr.set_options(use_numbagg=False, use_bottleneck=False):
        return xr.DataArray([True, True], dims="x").rolling(x=2).mean().item(1) == 2


def pads_booleans(source, inputs):
    """Padding makes booleans objects, of which xarray's variance is wrong. NumPy gets floats."""
    has_booleans = any(x.dtype == bool for x in variables_of(inputs.a).values())
    is_summed = re.search(r"rolling\(.*mean\(", source) and sums_booleans_for_their_mean()
    return has_booleans and (is_summed or re.search(r"(rolling|coarsen)\(.*(var|std)\(", source))


def on_numpy(source, inputs, change=as_numpy_has_it):
    # The accelerators disagree with xarray's own code in corners, and xjax follows the latter.
    needs_bottleneck = bool(re.search(r"\.(rank|[fb]fill)\(['\"]|max_gap", source))
    if pads_booleans(source, inputs):
        named = {x for x in inputs.a.dims if repr(x) in source or f"({x}=" in source}
        reduced = (not named.isdisjoint(v.dims) for v in variables_of(inputs.a).values())
        floats = map_data(lambda x: x * 1.0 if next(reduced) and x.dtype == bool else x, inputs.a)
        inputs = inputs._replace(a=floats)
    with xr.set_options(use_flox=False, use_numbagg=False, use_bottleneck=needs_bottleneck):
        changed = inputs._replace(a=map_data(change, inputs.a), spare=change(inputs.spare))
        return evaluate(source, changed)


def is_listed_refusal(error, phrases=None):
    """Whether it is one of xjax's refusals, with one of `phrases` or else any of the manual's."""
    phrases = listed_refusals() if phrases is None else phrases
    text = "\n".join([str(error), *getattr(error, "__notes__", ())])
    is_ours = isinstance(error, XjaxError) or hasattr(error, "__notes__")
    return is_ours and any(phrase in text for phrase in phrases)


def assert_same_labels(got, want, has_traced_coords):
    assert type(got) is type(want), f"a {type(got).__name__}, not a {type(want).__name__}"
    assert getattr(got, "name", None) == getattr(want, "name", None), "the name differs"
    assert got.attrs == want.attrs, f"attrs {got.attrs}, not {want.attrs}"
    assert list(variables_of(got)) == list(variables_of(want)), "the variables differ"
    assert dict(got.sizes) == dict(want.sizes), f"sizes {got.sizes}, not {want.sizes}"
    assert set(got.coords) == set(want.coords), f"coords {[*got.coords]}, not {[*want.coords]}"
    for mine, theirs in zip(variables_of(got).values(), variables_of(want).values(), strict=True):
        layouts = [(each.dims, each.shape, each.attrs) for each in (mine, theirs)]
        assert layouts[0] == layouts[1], f"{layouts[0]}, not {layouts[1]}"
    for name, coord in want.coords.variables.items():
        mine = got.coords.variables[name]
        if has_traced_coords and mine.dtype != coord.dtype:
            assert (mine.dims, mine.attrs) == (coord.dims, coord.attrs), f"coord {name!r} differs"
            np.testing.assert_allclose(mine, coord, rtol=1e-6, err_msg=f"coord {name!r}")
        elif isinstance(index := want.indexes.get(name), pd.MultiIndex) and name not in index.names:
            # Its values are tuples, and one with a NaN is not equal to its own copy.
            assert got.indexes[name].equals(index), f"coord {name!r} is {mine}, not {coord}"
            assert (mine.dims, mine.attrs) == (coord.dims, coord.attrs), f"coord {name!r} differs"
        else:
            assert mine.identical(coord), f"coord {name!r} is {mine}, not {coord}"
            assert mine.dtype == coord.dtype, f"coord {name!r} is {mine.dtype}, not {coord.dtype}"
            # Old xarray's `interp` can leave an index on a dim that its coord does not have.
            is_indexed = name in want.xindexes and want.xindexes[name].dim in coord.dims
            assert has_traced_coords or (name in got.xindexes) == is_indexed, name


def resolution(*arrays):
    return max(float(jnp.finfo(x.dtype if is_inexact(x) else "float32").eps) for x in arrays)


def input_arrays(source, inputs):
    spare = [inputs.spare] if re.search(r"\bb\b", source) else []
    return [variable.data for variable in variables_of(inputs.a).values()] + spare


def is_beyond_float32(source, array):
    """Which inputs can take an intermediate value out of range, as the manual allows."""
    is_complex = array.dtype.kind == "c"
    sizes = np.where(np.isfinite(array) & (array != 0), abs(array), 1)
    is_extreme = (sizes < SMALLEST) | (sizes > LARGEST)
    return is_extreme & bool(is_complex or SQUARING.search(source)) | (np.isinf(array) & is_complex)


def product_overflows(source, inputs, name):
    """Which cells of a product of integers leave float32's range, before any factor of 0."""
    sizes = on_numpy(source, inputs, lambda x: np.maximum(abs(in_64_bits(x) * 1.0), 1))
    return variables_of(sizes)[name].values > np.finfo(np.float32).max


def cells_touched_by(is_odd, step, inputs, name):
    """Which cells of NumPy's answer change if the odd inputs are given ordinary values."""

    def answer(ordinary):
        def replaced(array):
            wide = in_64_bits(array)
            return (
                np.where(is_odd(wide), ordinary, wide) if is_inexact(array) and ordinary else wide
            )

        result = on_numpy(step.source, inputs, replaced)
        return None if isinstance(result, Exception) else variables_of(result)[name].values

    own, *others = map(answer, (None, 0.75, -2.5))
    if own is None or any(x is None or x.shape != own.shape for x in others):
        return True
    return np.any([(x != own) & ~((x != x) & (own != own)) for x in others], axis=0)


def matches(got, want, allowance):
    """For each cell, whether `got` is `want` as its dtype would store it, or close enough."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        stored = in_64_bits(want.astype(got.dtype))
        got = in_64_bits(got)
        same = (got == stored) | (np.isnan(got) & np.isnan(stored))
        if got.dtype.kind == "c":
            same |= ~np.isfinite(got) & ~np.isfinite(stored)
        return same | (np.isfinite(want) & (abs(got - want) <= allowance))


def nudged(rng, size, array):
    """`array` in 64 bits, with each finite number changed by a share of up to `size`."""
    if array.dtype == bool:
        return array
    real, imaginary = rng.uniform(-size, size, (2, *array.shape))
    change = real + 1j * imaginary if np.iscomplexobj(array) else real
    with np.errstate(all="ignore"):
        return np.where(np.isfinite(array), in_64_bits(array) * (1 + change), in_64_bits(array))


def sensitivity(source, inputs, name, want, size):
    """How far each cell of NumPy's answer moves when the inputs change by a relative `size`."""
    nudge, moved = functools.partial(nudged, np.random.default_rng(0), size), np.zeros(want.shape)
    for _ in range(6):
        with np.errstate(all="ignore"):
            other = on_numpy(source, inputs, nudge)
            if not isinstance(other, Exception):
                other = variables_of(other)[name].values.astype(want.dtype)
                moved = np.fmax(moved, abs(other - want))
    return moved


def largest_input(inputs, name):
    return np.nanmax(abs(in_64_bits(variables_of(inputs.a)[name].values * 1.0)), initial=0)


def assert_same_integers(step, inputs, name, got, want):
    # NumPy's 64-bit integers are JAX's 32-bit ones.
    narrow = jax.dtypes.canonicalize_dtype(want.dtype) if want.dtype.kind in "iu" else want.dtype
    assert got.dtype in (want.dtype, narrow), f"the dtype is {got.dtype}, not {want.dtype}"
    if xr.DataArray(got).equals(xr.DataArray(want)):
        return
    right = got == want
    if "round(-1)" in step.source:
        exempt("cast out of range")
        given = in_64_bits(variables_of(inputs.a)[name].values * 1.0)
        right |= abs(given) >= np.iinfo(got.dtype).max - 5
    if "pad(" in step.source and not step.is_exact:  # a mean of large integers, in float32
        exempt("rounded integers")
        right |= np.isclose(got, want, rtol=1e-6, atol=0)
    assert np.all(right), f"{got}, not {want}"


def allowance_as_a_whole(source, inputs, name, want, relative):
    """For results that are accurate as a whole, and not cell by cell."""
    largest = np.nanmax(abs(want), initial=0)
    is_calculus = re.search("integrate|trapezoid|differentiate|gradient", source)
    # Integers cannot be nudged, and their sums wrap round, so nothing shows how terms cancel.
    if "polyfit" in source or (is_calculus and variables_of(inputs.a)[name].dtype.kind in "iu"):
        return relative * largest
    if "curvefit" in source:  # SciPy's finite differences, on values of up to 9
        return 1e-6
    if "weighted" in source and "quantile" in source:  # its position is rounded too
        return relative * largest_input(inputs, name)
    if "sum_of_squares" in source:  # the weighted mean of one cell can be a float off
        return (want == 0) * (relative * largest_input(inputs, name)) ** 2
    return 1e-15 * largest if "differentiate" in source else 0  # NumPy's own rounding of a 0


def at_one_label(step, inputs, name, got, want):
    """Where SciPy has NaN along a dim of one cell, and `got` is among the values of the input."""
    named = [dim for dim in inputs.a.dims if repr(dim) in step.source or f"{dim}=" in step.source]
    dims = inputs.a.dims if "for dim in a.dims" in step.source else named
    if ".interp(" not in step.source or all(inputs.a.sizes[dim] != 1 for dim in dims):
        return False
    given = in_64_bits(variables_of(inputs.a)[name].values * 1.0).real
    low, high = (f.reduce(given, None, initial=np.nan) for f in (np.fmin, np.fmax))
    found = in_64_bits(got).real
    return (
        np.isnan(want)
        & (found >= low.astype(got.real.dtype))
        & (found <= high.astype(got.real.dtype))
    )


def assert_same_values(step, inputs, name, got, want):
    source = step.source
    if want.dtype == object and got.dtype.kind in "biufcV":
        want = want.astype(complex if got.dtype.kind == "c" else float)  # booleans with gaps
    if "percentile" in source and not got.size:
        exempt("empty percentile")
        return
    if not is_inexact(got):
        assert_same_integers(step, inputs, name, got, want)
        return
    is_complex = want.dtype.kind == "c" or (got.dtype.kind == "c" and np.isnan(want).all())
    assert (got.dtype.kind == "c") == is_complex, f"{got.dtype}, not {want.dtype}"
    assert want.dtype != bool, f"the dtype is {got.dtype}, not bool"
    eps = resolution(got, want, *input_arrays(source, inputs))
    want = in_64_bits(want if is_inexact(want) else want.astype(float))
    relative, floor = (eps * (2 if eps > 1e-4 else 16), float(jnp.finfo(got.dtype).tiny))
    right = matches(got, want, 0 if step.is_exact else relative * abs(want) + floor)

    def near_answer(change, allows_for_rounding):
        other = on_numpy(source, inputs, change)
        if isinstance(other, Exception):
            return False
        other = variables_of(other)[name].values.astype(want.dtype)
        moved = sensitivity(source, inputs, name, other, eps) if allows_for_rounding else 0
        return matches(got, other, relative * abs(other) + 16 * moved + floor)

    def exemptions():
        """Each with the cells that it lets pass."""
        yield "one label", at_one_label(step, inputs, name, got, want)
        if step.is_exact:
            return
        if any(x.dtype.kind in "iu" for x in input_arrays(source, inputs)):
            yield "rounded integers", near_answer(as_float32_has_it, False)
            if "prod" in source:
                yield "range of float32", product_overflows(source, inputs, name)
        is_odd = functools.partial(is_beyond_float32, source)
        yield "range of float32", cells_touched_by(is_odd, step, inputs, name)
        as_a_whole = allowance_as_a_whole(source, inputs, name, want, relative)
        yield "rounded as a whole", matches(got, want, as_a_whole)
        if "polyval" in source:
            yield "rounded coefficients", matches(got, want, 2e-3 * np.nanmax(abs(want)))

    if not (right.all() or step.is_exact):
        right |= near_answer(lambda x: in_64_bits(x) * 1.0 if x.dtype != bool else x, True)
    for exemption, cells in () if right.all() else exemptions():
        if (cells & ~right).any():
            exempt(exemption)
        if (right := right | cells).all():
            break
    assert right.all(), f"\n{got}\nnot\n{want}"


def listed_difference(source, inputs):
    """The exemption under which the manual says that the values differ here, if it does."""
    arrays = list(map(in_64_bits, input_arrays(source, inputs)))
    has_complex, has_infinity = (
        any(np.any(f(x)) for x in arrays) for f in (np.iscomplexobj, np.isinf)
    )
    drops_imaginary_parts = re.search(
        r"polyfit|(rolling|cumulative)\(.*(min|max)\(\)|[fb]fill\(|rank\(|weighted.*quant", source
    )
    if (has_complex and drops_imaginary_parts) or (has_infinity and "polyfit" in source):
        return "spoiled in NumPy"
    if found := re.fullmatch(r"a\.clip\(b, (.+)\)", source):
        upper = evaluate(found[1], inputs)
        tops = [np.iinfo(x.dtype).max for x in arrays[:-1] if x.dtype.kind in "iu"]
        is_dropped = isinstance(upper, int) and any(upper >= top for top in tops)
        if is_dropped and arrays[-1].dtype.kind == "f" and (arrays[-1] > upper).any():
            return "crossed bounds"
    return None


def judge_error(step, inputs, got, want):
    """Where NumPy raises, JAX data must raise an error of that kind, or one of its refusals."""
    kind = next(each for each in type(want).__mro__ if each.__module__ == "builtins")
    if isinstance(got, kind):
        return "raises"
    if is_listed_refusal(got):
        return "refused"
    has_two = 0 in inputs.a.sizes.values() or re.search(TWO_FAULTS, f"{step.source} {want}")
    # A program checks its values only once it has run, and so may meet another fault first.
    if CHECKS_ON_VALUES.search(str(want)):
        has_two = has_two or type(on_numpy(step.source, inputs, np.nan_to_num)) is type(got)
    # So may a Dataset's, if each of its variables has a fault of its own.
    if isinstance(ds := inputs.a, xr.Dataset):
        singles = (inputs._replace(a=ds.drop_vars(set(ds) - {name})) for name in ds)
        has_two = has_two or any(repr(on_numpy(step.source, x)) == repr(got) for x in singles)
    if has_two and isinstance(got, TypeError | ValueError | LookupError | AttributeError):
        return exempt("first of two faults")
    raise AssertionError(f"NumPy raises {want!r}, but JAX data raises {got!r}") from got


def may_overflow(step, inputs):
    """Whether some integer on the way to NumPy's answer could need more than 32 bits."""
    arrays = [np.asarray(x) for x in input_arrays(step.source, inputs)]
    whole = [x for x in arrays if x.dtype.kind in "iu" or "astype" in step.source]
    sizes = [abs(in_64_bits(x * 1.0)) for x in whole]
    if re.search(r"prod|\*\*|<<|power|shift", step.source):
        return any((x > 1).any() for x in sizes)
    # Unsigned integers also wrap below 0.
    return any(x.dtype == np.uint32 for x in whole) or any((x > 2**14).any() for x in sizes)


def judge(step, inputs, got, *, raised=None):
    """Check a step's outcome, and say what it was. `inputs` and `got` are on the host.

    If the chain's program has `raised` an error, `got` is from a run with no checks.
    """
    applied[STEPS] += 1
    want = on_numpy(step.source, inputs)
    if isinstance(got, Exception):
        if isinstance(want, Exception):
            return judge_error(step, inputs, got, want)
        is_overflow = isinstance(got, xjax.errors.IntegerOverflowError)
        if is_listed_refusal(got, step.refusals) or (is_overflow and may_overflow(step, inputs)):
            return "refused"
        raise AssertionError(f"NumPy gives a result, but JAX data raises {got!r}") from got
    if isinstance(want, Exception):
        if NUMPY_CANNOT.search(str(want)) and re.search(
            "quantile|percentile|interp|differentiate|gradient|rolling|coarsen|polyfit|curvefit|idxm",
            step.source,
        ):
            return exempt("beyond NumPy")
        if "not have duplicates" in str(want) and 0 in got.sizes.values():
            return exempt("beyond NumPy")  # SciPy checks the labels even with nothing to fit
        if raised and CHECKS_ON_VALUES.search(str(want)):
            return "raises as it runs"
        raise AssertionError(f"NumPy raises {want!r}, but JAX data gives a result") from want
    if raised and "IntegerOverflowError" in str(raised) and may_overflow(step, inputs):
        return "refused as it runs"
    assert_same_labels(got, want, step.ends_chain or ".idx" in step.source)
    if pads_booleans(step.source, inputs):
        exempt("padded booleans")
    try:
        for name, variable in variables_of(got).items():
            assert_same_values(step, inputs, name, variable.values, variables_of(want)[name].values)
    except AssertionError:
        if exemption := listed_difference(step.source, inputs):
            return exempt(exemption)
        raise
    return "agrees"


def on_host(outcome):
    """An outcome with NumPy data of the very same dtype, which `xjax.to_numpy` would widen."""
    if not isinstance(outcome, xr.DataArray | xr.Dataset):
        return outcome
    dtypes = (variable.dtype for variable in variables_of(outcome).values())
    return map_data(lambda x: x.astype(next(dtypes)), xjax.to_numpy(outcome))
