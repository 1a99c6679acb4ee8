# ruff: noqa: E501
"""The operations that chains are made of, as templates of Python source.

Source, so that a failure can be pasted into a script. In a template, `one;other` between
backticks is a choice, and $name is a word of `vocabulary`. The source can use these:

    a      the result of the step before
    b      an object like `a`, with other values and perhaps another dtype
    n, s   a Python int and a Python float, which jit traces as weakly typed scalars

After `  # ` a template names the refusals that it may meet, by their keys in `REFUSALS`. Any other
refusal is a failure, even one that the manual lists.
"""

import contextvars
import importlib.util
import itertools
import re
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr

import xjax

NUMPY_1 = np.lib.NumpyVersion(np.__version__) < "2.0.0"

# Phrases from the manual's table of refusals.
REFUSALS = {
    "size": "the size of the result would depend on traced values",
    "count": "their number would depend on traced values",
    "groups": "the groups would depend on traced values",
    "no values": "a traced array has no values yet",
    "cannot hold": "JAX cannot hold",
    "not numbers": "JAX holds only numbers",
    "32 bits": "do not fit JAX's 32 bits",
    "signs": "only a 64-bit integer holds both",
    "coarse": "is too coarse for the labels",
    "powers": "are too large for float32",
    "no form": "xjax has no JAX form",
    "arguments": "JAX's form of it does not take these arguments",
}

# These move, compare or count values, so their results must be exactly NumPy's.
EXACT = [
    "a `<;<=;==;!=;>` `$int;$float;b;n;s`",
    "`$int;b` `<;>=` a",
    "a `&;|;^` `b;$int;True`  # signs, 32 bits",
    "`~;-;+`a",
    "a.clip(`$int;None;n;b`, `$int;$float;n`)  # signs, 32 bits",
    "np.`maximum;minimum;fmax;fmin`(a, `b;$int;s`)  # signs, 32 bits",
    "np.`isnan;isfinite;isinf;signbit;floor;ceil;trunc;rint;logical_not;conj`(a)",
    "a.`real;imag;conj();isnull();notnull();T;squeeze();copy()`",
    "a.isin(`[0, 1];[300, -1, 2];[0.5, 2.0];[np.nan];[]`)",
    "a.astype(`'float32';bool;'complex64'`)",
    "a.where(`b > 0;a > 0;a.notnull()``;, b;, n;, s;, $small;, $float`)  # signs",
    "xr.where(`b > 0;a > 0`, `a;n;1`, `b;s;0`, keep_attrs=`True;False`)  # signs",
    "a.where(`a > 0;mask(a, $dim)`, drop=True)  # size",
    "a.fillna(`0;b;s;n`)  # signs",
    "a.isel({$dim: slice(1, None)}).combine_first(b)  # signs",
    "xr.`full_like(a, $small);full_like(a, s);zeros_like(a);ones_like(a, 'int8')`",
    "a.`min;max`($dims`;, skipna=$flag;, keep_attrs=$flag;, keepdims=True`)",
    "a.`count;any;all`($dims`;, keep_attrs=$flag`)",
    "a.`argmin;argmax`($dim`;, skipna=$flag;, keep_attrs=$flag`)",
    "a.`idxmin;idxmax`($dim`;, skipna=$flag;, fill_value=-1;, keep_attrs=$flag`)  # cannot hold",
    "a.argsort(`kind='stable';axis=0, kind='mergesort'`)",
    "a.dropna($dim`;, how='all';, thresh=1`)  # size",
    "a.isel(`;**`{$dim: `0;-1;[0];[-1, 0, 0];slice(1, None);slice(None, None, -1);slice(0, 0);[];9;mask(a, $dim)`}`;, drop=True`)",
    "a.isel({$dim: xr.DataArray([[0, -1], [-1, 0]], dims=('i', 'j'))})",
    "a.sel(`;**`{$dim: `label(a, $dim, 0);[label(a, $dim, -1)];slice(label(a, $dim, 1), None)`})",
    "a.sel({$dim: between(a, $dim)}, method=`'nearest';'ffill';'bfill'`)",
    "a.`head;tail;thin`(`;**`{$dim: `1;2`})",
    "a.`drop_isel({$dim: 0});drop_duplicates($dim);sortby($dim, ascending=$flag);drop_vars($dim)`",
    "a.reindex({$dim: between(a, $dim)}`;, method='nearest';, fill_value=$small`)",
    "a.isel({$dim: slice(None, None, 2)}).reindex_like(a`;, fill_value=$small`)",
    "xr.align(a.isel({$dim: slice(1, None)}), b.isel({$dim: slice(-1)}), join=`'inner';'outer';'right'`)[0]",
    "xr.concat([a, b], `$dim;'copy'`, data_vars='all', coords='minimal', compat='override', join='outer')  # signs",
    "put(a, {$dim: `0;[0, -1];slice(1, None);mask(a, $dim)`}, `$small;$int;s;n`)  # 32 bits",
    "a.`transpose();expand_dims(copy=2);expand_dims({'copy': ['p']}, -1);stack(cell=[...]);unstack()`",
    "a.`to_dataset(name='w');to_dataarray('field');rename({$dim: 'z'});reset_coords(drop=True)`",
    "a.shift(`;**`{$dim: `1;-2;0;9`}`;, fill_value=$small;, fill_value=n`)",
    "a.roll(`;**`{$dim: `1;-2;7`}, roll_coords=$flag)",
    "a.pad(`;**`{$dim: `1;(0, 2);(7, 0)`}`;, constant_values=$small;, mode='edge';, mode='wrap';, mode='reflect';, mode='symmetric';, mode='maximum';, mode='minimum', stat_length=2`)",
    "a.$rolling.`min();max();count();argmin();argmax();construct('lag');construct('lag', stride=2, fill_value=0)`",
    "a.$coarsen.`min();max(skipna=$flag);count();any();all()`",
    "a.$groups.`min();max(skipna=$flag);count();any();all();first();last(skipna=$flag);max(...)`",
    "a.resample({$dim: `'4D';'1D'`}).`ffill();nearest();asfreq()`",
    "(a > 0).`mean($dim);weighted(xr.ones_like(weights(a, $dim))).mean($dim);coarsen({$dim: a.sizes[$dim]}, coord_func='max').mean();rolling({$dim: a.sizes[$dim]}).mean()` `>=;==` share(a, $dim)",
    "xr.apply_ufunc(np.`digitize;isin`, a, np.arange(-20, 21) / 10, input_core_dims=[[], ['edge']])",
    "a.interp({$dim: midway(a, $dim)}, method='nearest')",
    "a.`isel({$dim: np.zeros(600, int)});head({$dim: 1}).expand_dims(copy=600);pad({$dim: (0, 600)}, mode='edge')`",
]

# These compute from the labels, which `xjax.jit(dynamic=...)` must then replay or pin.
READING = [
    "a * a[$dim].dt.`hour;dayofyear;days_in_month;second`  # signs",
    "a.assign_coords({$dim: a[$dim] + `a[$dim][-1] - a[$dim][0];(a[$dim][-1] - a[$dim][0]);1`})",
    "a * `np.cos(a.height);(a.height - a.height.mean());((a[$dim] - a[$dim][0]) / (a[$dim][-1] - a[$dim][0]))`",
    "a.where(`a[$dim] >= a[$dim][-1];a[$dim].isin(a[$dim][:2]);a.height > 3;a[$dim].notnull()`)",
    "a - table('height').sel(height=a.height`;, method='nearest'`).drop_vars('height')",
    "a.groupby(`'height';a.height // 4`) - table('height')",
    "a.sel({$dim: a[$dim][`0;::-1;:2`]})",
    "a `*;+` (`1;2` if `a[$dim][0] < a[$dim][-1];a.height.equals(a.height[::-1]);len(str(a[$dim].values[0])) % 2;0 in a.indexes[$dim]` else 3)",
]

# These round. Their results must be what NumPy gives for inputs that differ in the last digits.
ROUNDED = [
    "a `+;-;*;/` `b;$int;$float;n;s;a[$dim];np.float32(2);np.int8(3)`  # signs, 32 bits, not numbers",
    "`$int;$float;s` `-;/;*` a  # 32 bits",
    "a `//;%` `b;$int;$float`  # signs, 32 bits",
    "`7;(2 if NUMPY_1 else -7);b` `//;%` a  # signs",
    "a ** `2;3;0;-1;0.5`",
    "update(a, `'add';'mul';'sub';'truediv'`, `b;$small;$float`)  # signs",
    "a.round(`;1;-1`)",
    "np.`abs;sign;sqrt;square;tanh;arctan;log1p;cbrt;negative`(a)",
    "np.`hypot;arctan2;copysign;fmod`(a, b)  # signs",
    "a.`sum;prod`($dims`;, skipna=$flag;, min_count=2;, skipna=True, min_count=2;, keep_attrs=$flag;, dtype='float32'`)",
    "a.`mean;median`($dims`;, skipna=$flag;, keep_attrs=$flag;, keepdims=True;, typo=1`)",
    "a.`std;var`($dims`;, skipna=$flag;, ddof=1;, ddof=2, skipna=$flag`)",
    "a.`cumsum;cumprod`($dims`;, skipna=$flag`)",
    "a.quantile(`0.5;0.3;[0, 0.9, 1];1.5`, $dims`;, skipna=$flag;, method=$quantile_method`)",
    "a.reduce(np.`sum;nansum;mean;nanmax;ptp;median;add.reduce;maximum.reduce;count_nonzero;linalg.norm`, $dim)",
    "a.reduce(np.`percentile;nanpercentile`, $dim, q=40, method=$quantile_method)",
    "a.weighted(`weights(a, $dim);abs(b).fillna(0).clip(0, 3);b > 0`).`sum;mean;var;std;sum_of_squares`($dim`;, skipna=$flag;, keep_attrs=$flag`)",
    "a.weighted(weights(a, $dim)).`sum_of_weights($dim);quantile(0.4, dim=$dim);quantile([0, 1], dim=$dim, skipna=False)`",
    "xr.`cov;corr`(a, b, $dim)",
    "`xr.dot(a, b);a.dot(b, $dim);a @ weights(a, $dim)`  # signs",
    "a.pad({$dim: `1;(0, 2)`}, `mode='mean';mode='median';mode='linear_ramp';mode='reflect', reflect_type='odd'`)  # arguments",
    "a.$rolling.`sum;mean;prod;std;var;median`(`;;skipna=False;keep_attrs=False;typo=1`)",
    "a.$rolling.`var(ddof=1);std(ddof=1);reduce(np.nansum);reduce(np.mean)`",
    "a.$coarsen.`sum;mean;prod;std;var;median`(`;skipna=$flag`)",
    "a.$groups.`sum;mean;prod;std;var;median`(`;;skipna=$flag;keep_attrs=$flag;...;$dims;typo=1`)",
    "a.$groups.`sum(min_count=2, skipna=$flag);prod(min_count=1);std(ddof=1);quantile(0.4);quantile([0.2, 1], method=$quantile_method);cumsum();reduce(np.sum);reduce(np.nanmean);map(lambda g: g - g.max())`",
    "a.$groups - a.$groups.`mean;min`()",
    "xr.`cov;corr`(a, positions(a, $dim), $dim)",
    "along(`np.gradient;trapezoid`, a, $dim)",
    "a.head({$dim: 1}) `+;*` xr.ones_like(b.head({$dim: 1})).expand_dims(copy=600)  # signs",
    "a.diff($dim`;, 2;, label='lower'`)",
    "a.differentiate($dim`;, edge_order=2;, datetime_unit='h'`)",
    "a.`integrate;cumulative_integrate`($dim`;, datetime_unit='h'`)  # not numbers",
    "a.interp(`;**`{$dim: `between(a, $dim);between(a, $dim)[0];a[$dim].values;beyond(a, $dim)`}`;;, method='nearest';, kwargs={'fill_value': 'extrapolate'};, kwargs={'fill_value': 0};, kwargs={'bounds_error': True};, kwargs={'typo': 0};, method='cubic'`)",
    "a.interp({dim: xr.DataArray(between(a, dim)[:1], dims='point') for dim in a.dims}`;, method='nearest'`)",
    "a.interp(`;**`{$dim: `between(a, $dim);beyond(a, $dim)`}, method=`'cubic';'quadratic'`)",
    "a.interpolate_na($dim`;;, method='nearest';, method='zero';, method='slinear';, use_coordinate=False``;;, limit=1;, fill_value='extrapolate';, fill_value=0;, fill_value=(1, 2);, bounds_error=True;, keep_attrs=False;, typo=1`)  # no form",
    "a.polyfit($dim, `0;1;2``;, skipna=$flag`).drop_vars('degree')  # powers",
    "xr.polyval(a[$dim], a.polyfit($dim, 1).polyfit_coefficients)  # coarse",
    "curvefit(a, $dim, `lambda t, p: p + 0 * t;lambda t, p, q: p + q * np.cos(t)``;, skipna=False;, errors='ignore';, p0={'p': -2}`)",
]

# These pick labels by traced values. The labels become traced coords, and the chain ends.
PICKING = [
    "a.isel({$dim: b.fillna(0).argmax($dim)}`;, drop=True`)  # cannot hold",
    "a.sel({$dim: b.fillna(0).idxmax($dim)}`;, method='nearest'`)  # cannot hold, coarse, size",
    "a.sel({$dim: as_traced(`label(a, $dim, -1), n, is_label=True;between(a, $dim)[0], n`)}, method=`'nearest';'ffill';'bfill'`)  # cannot hold, coarse, size",
    "a.sortby(first_series(`a;b`, $dim), ascending=$flag)  # cannot hold",
]
PICKING_ROUNDED = [
    "a.interp({$dim: as_traced(`label(a, $dim, -1), n, is_label=True;between(a, $dim)[0], n;between(a, $dim), n`)}`;, method='nearest'`)  # cannot hold, coarse",
]

# NumPy-backed xarray can run these only with one of its optional packages.
if importlib.util.find_spec("bottleneck"):
    EXACT += ["a.`ffill;bfill`($dim`;, limit=1`)"]
    ROUNDED += ["a.rank($dim`;, pct=True`)", "a.interpolate_na($dim, max_gap=`2;25;'20D'`)"]
if importlib.util.find_spec("numbagg"):
    ROUNDED += [
        "a.rolling_exp(`;**`{$dim: `1;3`}, window_type=`'span';'com';'halflife';'alpha'`).`mean();sum();mean(keep_attrs=False);var();std()`"
    ]
if hasattr(xr.DataArray, "cumulative"):
    ROUNDED += ["a.cumulative($dim`;, min_periods=2`).`sum;mean;max`()"]

TEMPLATES = [*EXACT, *ROUNDED, *READING, *PICKING, *PICKING_ROUNDED]
QUANTILE_METHODS = (
    "linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull"
)


def vocabulary(obj, dim):
    """What each $name may stand for. A name stands for the same thing throughout a template."""
    size = obj.sizes.get(dim, 0)
    return {
        "rolling": [
            "rolling(`;**`{$dim: `1;2;3;3;9`}`;, min_periods=1;, center=True;, center=True, min_periods=2`)",
            "rolling(dict.fromkeys(a.dims, 2), min_periods=1)",
        ],
        "coarsen": ["coarsen(`;**`{$dim: `2;4`}`;, boundary='trim';, boundary='pad';, boundary='pad', side='right'`)"],
        "groups": [
            *(f"assign_coords(g=($dim, {np.resize(g, size).tolist()})).groupby('g')" for g in ([1, 0, 1, 1, 2, 0], ["q", "p"], [0.5, np.nan, 2])),
            "groupby($dim)",
            "groupby_bins($dim, [-1, 1, 1.5, 30])",
            "resample({$dim: `'MS';'4D';'20D'`})",
        ],
        "dims": ["$dim", "$dim", "None", "[$dim]", "[]"],
        "dim": [repr(dim)],
        "flag": ["True", "False"],
        "small": ["0", "2"],
        # NumPy 1 widens the dtype to hold a Python int, and xjax follows NumPy 2.
        "int": ["0", "2"] if NUMPY_1 else ["0", "2", "-1", "300", "10**10"],
        "float": ["0.5", "-2.0", "0.0", "np.nan", "np.inf"],
        "quantile_method": [repr(method) for method in QUANTILE_METHODS.split()],
    }  # fmt: skip


class Step(NamedTuple):
    source: str
    is_exact: bool
    ends_chain: bool
    # The phrases of the refusals that it may meet.
    refusals: tuple[str, ...]


def draw_step(pick, obj, templates=TEMPLATES):
    """One operation on `obj`, with its options."""

    def choose(text):
        return re.sub("`(.*?)`", lambda found: pick(found[1].split(";")), text)

    template = pick(templates)
    source, _, refusals = choose(template).partition("  # ")
    for name, choices in vocabulary(obj, pick(list(obj.dims) or ["x"])).items():
        if re.search(rf"\${name}\b", source):
            source = re.sub(rf"\${name}\b", choose(pick(choices)), source)
    phrases = tuple(REFUSALS[key] for key in refusals.split(", ") if key)
    return Step(source, template in EXACT + PICKING, template in PICKING + PICKING_ROUNDED, phrases)


def label(obj, dim, position):
    return obj.indexes[dim][position]


def between(obj, dim):
    """Labels a quarter of the way from each of the first few to the next."""
    labels = obj.get_index(dim)[:4]
    return pd.Index([x + (y - x) / 4 for x, y in itertools.pairwise(labels)] or labels).values


def midway(obj, dim):
    """The midpoints of the first few labels, where the nearest one is a tie."""
    labels = obj.get_index(dim)[:6]
    return pd.Index([x + (y - x) / 2 for x, y in itertools.pairwise(labels)] or labels).values


def share(obj, dim):
    """A threshold that a mean of booleans can meet exactly."""
    return min(obj.sizes[dim], 19) // 2 / max(obj.sizes[dim], 1)


def positions(obj, dim):
    if obj[dim].dtype.kind not in "if":
        raise LookupError("only numbers are positions")
    return obj[dim]


def along(function, obj, dim):
    """One of NumPy's functions of data and its positions, which are the labels of `dim`."""
    kept = [[dim] if function is np.gradient else []]
    return xr.apply_ufunc(
        function,
        obj,
        positions(obj, dim),
        input_core_dims=[[dim]] * 2,
        output_core_dims=kept,
        kwargs={"axis": -1},
    )


def beyond(obj, dim):
    """A label inside the range, and one past its end."""
    labels = obj.get_index(dim)
    return pd.Index([labels[0], labels.max() + (labels.max() - labels.min()) / 2]).values


def as_traced(labels, n, is_label=False):
    """Numeric labels as an argument of a jitted function would have them, if `n` is one."""
    labels = np.asarray(labels)
    if labels.dtype.kind not in "if":
        raise LookupError("only numbers can be traced")
    if is_label and isinstance(n, int):  # a traced label stands for the one that it was made from
        return labels
    narrow = labels.astype("int32" if labels.dtype.kind == "i" else "float32")
    return (
        narrow.astype(labels.dtype) if isinstance(n, int) else (n * 0).astype(narrow.dtype) + narrow
    )


def mask(obj, dim):
    return xr.DataArray(np.arange(obj.sizes[dim]) % 3 != 1, dims=[dim])


def weights(obj, dim):
    return xr.DataArray(np.resize([1, 0.5, 0, 2], obj.sizes[dim]), dims=[dim])


def table(dim):
    """Something to look up by the labels 0 to 11."""
    return xr.DataArray(np.arange(12, dtype="float32") ** 2, {dim: np.arange(12.0)})


def first_series(obj, dim):
    array = obj if isinstance(obj, xr.DataArray) else obj[next(iter(obj))]
    return array.isel({other: 0 for other in array.dims if other != dim}, drop=True)


def curvefit(obj, dim, function, **options):
    """A fit against positions. The values are kept in a range in which SciPy's is accurate."""
    tame = obj.real.astype(float).clip(-9, 9)
    steps = xr.DataArray(np.arange(obj.sizes[dim]), dims=[dim])
    return tame.curvefit(steps, function, [dim], **options).drop_dims(["cov_i", "cov_j"])


def put(obj, key, value):
    obj = obj.copy(deep=True)
    obj[key] = value
    return obj


def update(obj, name, other):
    return getattr(obj.copy(deep=True), f"__i{name}__")(other)


TRAPEZOID = np.trapz if NUMPY_1 else np.trapezoid
# The mesh for `sharded`, which the chains set.
MESH = contextvars.ContextVar("mesh")


def sharded(obj):
    """Traced data with a dim cut over each axis of the mesh, whether or not it divides."""
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(obj)):
        return obj
    mesh = MESH.get()
    dims = sorted(obj.dims)[:: 1 if mesh.axis_names[0] == "p" else -1]
    # JAX 0.12.2 raises if the gradient of an argument on the host is cut over part of a mesh axis.
    whole = xjax.shard(obj, mesh, {})
    return xjax.shard(whole, mesh, dict(zip(dims, mesh.axis_names, strict=False)))


HELPERS = {"np": np, "xr": xr, "nan": np.nan, "NUMPY_1": NUMPY_1, "trapezoid": TRAPEZOID} | {
    each.__name__: each
    for each in (
        *(label, between, midway, beyond, as_traced, share, positions, along),
        *(mask, weights, table, first_series, put, update, sharded, curvefit),
    )
}
