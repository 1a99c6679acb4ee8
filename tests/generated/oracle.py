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
from tests.generated.operations import HELPERS
from tests.manual import listed_refusals
from xjax._base.arrays import is_float
from xjax._base.errors import XjaxError

# NumPy's errors that depend on the values. The manual says what a trace gives in their place.
CHECKS_ON_VALUES = re.compile(
    "All-NaN slice|negative integer powers|out of bounds for|cannot contain missing values"
    "|not all values found|interpolation range"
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


def evaluate(source, inputs):
    """The result of one step, or the error that it raised."""

    def resized(like):
        values = inputs.spare[np.arange(like.size).reshape(like.shape) % len(inputs.spare)]
        return jax.device_put(values) if isinstance(like, jax.Array) else values

    # `xr.where(keep_attrs=True)` can edit the attrs of its argument's coords.
    names = HELPERS | inputs._asdict() | {"a": inputs.a.copy(deep=False)}
    if re.search(r"\bb\b", source):
        names["b"] = map_data(resized, inputs.a)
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


def on_numpy(source, inputs, change=as_numpy_has_it):
    # The accelerators disagree with xarray's own code in corners, and xjax follows the latter.
    needs_bottleneck = bool(re.search(r"\.(rank|[fb]fill)\(['\"]|max_gap", source))
    if re.search(r"(rolling|coarsen)\(.*(var|std)\(", source):
        # Padding makes booleans objects, of which xarray's variance is wrong.
        reduced = (any(repr(x) in source for x in v.dims) for v in variables_of(inputs.a).values())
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


def sensitivity(source, inputs, name, want, size):
    """How far each cell of NumPy's answer moves when the inputs change by a relative `size`."""
    rng, moved = np.random.default_rng(0), np.zeros(want.shape)

    def nudged(array):
        if array.dtype == bool:
            return array
        real, imaginary = rng.uniform(-size, size, (2, *array.shape))
        change = real + 1j * imaginary if np.iscomplexobj(array) else real
        return np.where(np.isfinite(array), in_64_bits(array) * (1 + change), in_64_bits(array))

    for _ in range(6):
        with np.errstate(all="ignore"):
            other = on_numpy(source, inputs, nudged)
            if not isinstance(other, Exception):
                other = variables_of(other)[name].values.astype(want.dtype)
                moved = np.fmax(moved, abs(other - want))
    return moved


def largest_input(inputs, name):
    return np.nanmax(abs(in_64_bits(variables_of(inputs.a)[name].values * 1.0)), initial=0)


def assert_same_values(step, inputs, name, got, want):
    if want.dtype == object and got.dtype.kind in "biufcV":
        want = want.astype(complex if got.dtype.kind == "c" else float)  # booleans with gaps
    if "percentile" in step.source and not got.size:
        return  # NumPy gives the mean of empty data, whatever the method
    if not is_inexact(got):
        # NumPy's 64-bit integers are JAX's 32-bit ones, wrapped round in the same way.
        narrow = jax.dtypes.canonicalize_dtype(want.dtype) if want.dtype.kind in "iu" else None
        want = want if narrow is None or got.dtype == want.dtype else want.astype(narrow)
        assert got.dtype == want.dtype, f"the dtype is {got.dtype}, not {want.dtype}"
        if "round(-1)" in step.source:  # past the dtype's range, NumPy's cast is undefined
            fits = (
                abs(in_64_bits(variables_of(inputs.a)[name].values * 1.0))
                < np.iinfo(got.dtype).max - 5
            )
            got, want = got[fits], want[fits]
        if "pad(" in step.source and not step.is_exact:  # a mean of large integers, in float32
            got = np.where(np.isclose(got, want, rtol=1e-6, atol=0), want, got)
        assert xr.DataArray(got).equals(xr.DataArray(want)), f"{got}, not {want}"
        return
    is_complex = want.dtype.kind == "c" or (got.dtype.kind == "c" and np.isnan(want).all())
    assert (got.dtype.kind == "c") == is_complex, f"{got.dtype}, not {want.dtype}"
    assert want.dtype != bool, f"the dtype is {got.dtype}, not bool"
    eps = resolution(got, want, *input_arrays(step.source, inputs))
    want = in_64_bits(want if is_inexact(want) else want.astype(float))
    relative, floor = (eps * (2 if eps > 1e-4 else 16), float(jnp.finfo(got.dtype).tiny))
    right = matches(got, want, 0 if step.is_exact else relative * abs(want) + floor)
    if right.all():
        return
    if not step.is_exact:
        right |= cells_touched_by(
            functools.partial(is_beyond_float32, step.source), step, inputs, name
        )
    if "polyval" in step.source:  # the manual's bound on the rounding of the coefficients
        right |= matches(got, want, 2e-3 * np.nanmax(abs(want)))
    if "polyfit" in step.source:  # a fit is accurate as a whole, and not term by term
        right |= matches(got, want, relative * np.nanmax(abs(want)))
    if "weighted" in step.source and "quantile" in step.source:  # its position is rounded too
        right |= matches(got, want, relative * largest_input(inputs, name))
    if "sum_of_squares" in step.source:  # the weighted mean of one cell can be a float off
        right |= (want == 0) & matches(got, want, (eps * largest_input(inputs, name)) ** 2)
    if "differentiate" in step.source:  # NumPy's own rounding, where the slope is 0
        right |= matches(got, want, 1e-15 * np.nanmax(abs(want)))
    is_calculus = re.search("integrate|trapezoid|differentiate|gradient", step.source)
    if is_calculus and variables_of(inputs.a)[name].dtype.kind in "iu":
        # Integers cannot be nudged, and their sums wrap round, so nothing shows how terms cancel.
        right |= matches(got, want, relative * np.nanmax(abs(want)))
    precise = on_numpy(step.source, inputs, lambda x: in_64_bits(x) * 1.0 if x.dtype != bool else x)
    if not step.is_exact and not isinstance(precise, Exception):
        precise = variables_of(precise)[name].values.astype(want.dtype)
        moved = sensitivity(step.source, inputs, name, precise, eps)
        right |= matches(got, precise, relative * abs(precise) + 16 * moved + floor)
    if not step.is_exact and any(x.dtype.kind in "iu" for x in input_arrays(step.source, inputs)):
        rounded = on_numpy(step.source, inputs, as_float32_has_it)
        if not isinstance(rounded, Exception):
            rounded = variables_of(rounded)[name].values.astype(want.dtype)
            right |= matches(got, rounded, relative * abs(rounded) + floor)
    assert right.all(), f"\n{got}\nnot\n{want}"


def is_listed_difference(source, inputs, has_gaps):
    """Whether the manual says that the values differ here, because NumPy's are spoiled."""
    arrays = list(map(in_64_bits, input_arrays(source, inputs)))
    has_complex, has_infinity = (
        any(np.any(f(x)) for x in arrays) for f in (np.iscomplexobj, np.isinf)
    )
    if "polyfit" in source:
        return has_complex or has_infinity
    if re.search(
        r"(rolling|cumulative)\(.*(min|max)\(\)|[fb]fill\(|rank\(|weighted.*quant", source
    ):
        return has_complex
    if re.search(r"min_count|(bins|resample)\(.*(sum|prod)", source):
        # A sum of integers wraps round before a gap makes it a float.
        combine = np.prod if "prod" in source else np.sum
        if any(x.dtype.kind in "iu" and combine(abs(x * 1.0) + 1) > 2**31 for x in arrays):
            return "min_count" in source or has_gaps
    if found := re.fullmatch(r"a\.clip\(b, (.+)\)", source):
        upper = evaluate(found[1], inputs)
        tops = [np.iinfo(x.dtype).max for x in arrays[:-1] if x.dtype.kind in "iu"]
        is_dropped = isinstance(upper, int) and any(upper >= top for top in tops)
        return is_dropped and arrays[-1].dtype.kind == "f" and (arrays[-1] > upper).any()
    return ".interp(" in source and 1 in inputs.a.sizes.values()


def judge(step, inputs, got, *, is_traced):
    """Check a step's outcome, and say what it was. `inputs` and `got` are on the host."""
    want = on_numpy(step.source, inputs)
    if isinstance(got, Exception):
        if isinstance(want, Exception):
            return "raises"
        if is_listed_refusal(got, step.refusals):
            return "refused"
        raise AssertionError(f"NumPy gives a result, but JAX data raises {got!r}") from got
    if isinstance(want, Exception):
        if NUMPY_CANNOT.search(str(want)) and re.search(
            "quantile|percentile|interp|differentiate|gradient|rolling|coarsen|polyfit|idxm",
            step.source,
        ):
            return "beyond NumPy"
        if "not have duplicates" in str(want) and 0 in got.sizes.values():
            return "beyond NumPy"  # SciPy checks the labels even when there is nothing to fit
        if is_traced and CHECKS_ON_VALUES.search(str(want)):
            return "unchecked"
        raise AssertionError(f"NumPy raises {want!r}, but JAX data gives a result") from want
    assert_same_labels(got, want, step.ends_chain or ".idx" in step.source)
    has_gaps = any(x.isnull().any() for x in variables_of(want).values())
    if is_listed_difference(step.source, inputs, has_gaps):
        return "listed difference"
    for name, variable in variables_of(got).items():
        assert_same_values(step, inputs, name, variable.values, variables_of(want)[name].values)
    return "agrees"


class Slopes(NamedTuple):
    """The finite differences of one variable, where they can be trusted, and how far."""

    values: np.ndarray
    is_smooth: np.ndarray
    allowance: np.ndarray


def finite_differences(step, inputs, tangents, got):
    """The `Slopes` of each variable of floats, along `tangents`."""
    arrays = list(map(in_64_bits, input_arrays(step.source, inputs)))
    is_rounded = re.search("'float32'|'complex64'", step.source)
    # At a tie there is no derivative, though the slopes on its two sides may happen to agree.
    is_ranking = re.search("quantile|percentile|median", step.source)
    if is_ranking and any(len(np.unique(x)) < x.size for x in arrays):
        return {}
    # Nor has an angle one at the origin.
    if "arctan2" in step.source and all((x == 0).any() for x in arrays):
        return {}
    # Beside a larger value than `largest`, a step of `size` is lost in rounding.
    size, largest = (1e-3, 30) if is_rounded else (1e-7, 1e6)

    def shifted(by):
        def move(array, tangent):
            return in_64_bits(array) + by * in_64_bits(tangent) if is_inexact(array) else array

        rest = iter(variables_of(tangents).values())
        moved = inputs._replace(a=map_data(lambda x: move(x, next(rest).data), inputs.a))
        return on_numpy(step.source, moved, in_64_bits)

    results = list(map(shifted, (-size, 0, size)))
    if any(isinstance(x, Exception) or x.sizes != got.sizes for x in results):
        return {}
    given = [in_64_bits(x.data) for x in variables_of(tangents).values() if is_inexact(x)]
    scale = functools.reduce(np.fmax, (abs(x).max(initial=0) for x in given), 0)
    has_huge = any((abs(x[x == x] * 1.0) > largest).any() for x in arrays)
    if any((abs(x * 1.0) > largest).any() for x in arrays if not is_inexact(x)):
        return {}  # JAX has rounded such integers, if it has made floats of them
    slopes = {}
    for name, variable in variables_of(got).items():
        if not is_inexact(variable):
            continue
        dtype = in_64_bits(variable.data).dtype
        low, mid, high = (variables_of(x)[name].values.astype(dtype) for x in results)
        eps = resolution(variable.data, *input_arrays(step.source, inputs))
        with np.errstate(all="ignore"):
            left, right = (mid - low) / size, (high - mid) / size
            smooth = np.isfinite(in_64_bits(variable.data)) & np.isfinite(left + right)
            smooth &= abs(left - right) <= 1e-3 * abs(left + right) + 1e-6
            smooth &= abs(right) < 1e4 * scale  # or it is a jump with the value in its middle
            smooth &= abs(right) < float(jnp.finfo(variable.dtype).max) ** 0.5
            if has_huge:
                smooth &= np.logical_not(
                    cells_touched_by(lambda x: abs(x) > largest, step, inputs, name)
                )
            steepest = max(abs(right[smooth]).max(initial=0), scale)
            slopes[name] = Slopes(right, smooth, max(0.02, 16 * eps) * steepest + 1e-7 * abs(mid))
    return slopes


def judge_tangent(step, inputs, tangents, got, got_tangent):
    """Compare a derivative with finite differences, in the cells where both sides of it agree."""
    for name, slopes in finite_differences(step, inputs, tangents, got).items():
        found = in_64_bits(variables_of(got_tangent)[name].values)
        with np.errstate(all="ignore"):
            wrong = slopes.is_smooth & ~(abs(found - slopes.values) <= slopes.allowance)
        assert not wrong.any(), f"the tangent is\n{found}\nnot\n{slopes.values}"


def judge_gradient(step, inputs, got):
    """Compare the gradient of a result's sum with a finite difference, if all of it is smooth."""
    variables = [*variables_of(inputs.a).values(), *variables_of(got).values()]
    if not all(is_float(x.dtype) for x in variables):
        return "no gradient"
    # It is positive, so that a sum which has stopped growing is not hidden among others.
    rng = np.random.default_rng(0)
    direction = map_data(lambda x: rng.uniform(0.5, 1, x.shape).astype(x.dtype), inputs.a)
    slopes = finite_differences(step, inputs, direction, got).values()
    has_gaps = not all(np.isfinite(in_64_bits(x)).all() for x in input_arrays(step.source, inputs))
    # The user's own arithmetic on NaN has a NaN gradient.
    if (
        not slopes
        or not all(x.is_smooth.all() for x in slopes)
        or (has_gaps and "b" in step.source.split())
    ):
        return "no gradient"

    def total(a, *rest):
        result = evaluate(step.source, Inputs(a, *rest))
        if isinstance(result, Exception):
            raise result
        return sum(x.data.astype("float32").sum() for x in variables_of(result).values())

    try:
        gradient = variables_of(jax.jit(jax.grad(total))(*inputs)).values()
    except Exception as error:
        assert is_listed_refusal(error, step.refusals), f"its gradient raises {error!r}"
        return "refused"
    terms = [
        in_64_bits(np.asarray(g.data)) * in_64_bits(d.data)
        for g, d in zip(gradient, variables_of(direction).values(), strict=True)
    ]
    found, want = sum(x.sum() for x in terms), sum(x.values.sum() for x in slopes)
    rounding = 4 * resolution(*(x.data for x in variables)) * sum(abs(x).sum() for x in terms)
    allowance = rounding + sum(np.broadcast_to(x.allowance, x.values.shape).sum() for x in slopes)
    assert abs(found - want) <= allowance, f"the gradient gives a slope of {found}, not {want}"
    return "gradient agrees"


def on_host(outcome):
    """An outcome with NumPy data of the very same dtype, which `xjax.to_numpy` would widen."""
    if not isinstance(outcome, xr.DataArray | xr.Dataset):
        return outcome
    dtypes = (variable.dtype for variable in variables_of(outcome).values())
    return map_data(lambda x: x.astype(next(dtypes)), xjax.to_numpy(outcome))
