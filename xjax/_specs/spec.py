"""What an annotation requires of an array, and checking one against it."""

import dataclasses
import itertools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.errors import SpecError, suggestion
from xjax._base.types import Values
from xjax._jax.arrays import canonical, is_jax, is_numeric, to_device

# The size of each name so far, and what gave it that size.
Sizes = dict[Hashable, tuple[int, str]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """More requirements, given last in the brackets: `Array[3, Options(dtype="float32")]`.

    `dtype` is a dtype, or a kind such as `jnp.floating`. `units` must equal a DataArray's attr
    of that name. `reshape` lets an `Array` of fixed sizes take any array of that many values.
    """

    dtype: Any = None
    units: str | None = None
    reshape: bool = False

    def __repr__(self) -> str:
        changed = {k: v for k, v in vars(self).items() if v not in (None, False)}
        given = (f"{k}={getattr(v, '__name__', v)!r}" for k, v in changed.items())
        return f"Options({', '.join(given)})"


class Axis(NamedTuple):
    """One axis, with a name or a size or both."""

    name: Hashable | None
    size: int | None

    def __repr__(self) -> str:
        return ": ".join(repr(each) for each in self if each is not None)


_KINDS = (
    np.number,
    np.inexact,
    np.floating,
    np.complexfloating,
    np.integer,
    np.signedinteger,
    np.unsignedinteger,
)


def _is_kind(dtype: object) -> bool:
    return isinstance(dtype, type) and dtype in _KINDS


@dataclasses.dataclass(frozen=True)
class Spec:
    """Axes, of which one may be `...`, and options."""

    axes: tuple[Any, ...] = (...,)
    options: Options = dataclasses.field(default_factory=Options)

    def __post_init__(self) -> None:
        if self.axes.count(...) > 1:
            raise TypeError("A shape can have only one `...`.")
        if self.options.dtype is not None and not _is_kind(self.options.dtype):
            jnp.dtype(self.options.dtype)

    @property
    def shape_text(self) -> str:
        """The axes as they are written."""
        return "(" + ", ".join("..." if axis is ... else repr(axis) for axis in self.axes) + ")"

    @property
    def fixed_shape(self) -> tuple[int, ...] | None:
        """The shape, if the spec gives every size."""
        sizes = tuple(None if axis is ... else axis.size for axis in self.axes)
        return None if None in sizes else sizes  # type: ignore[return-value]

    def misfit(self, shape: tuple[int, ...], sizes: Sizes, who: str) -> str | None:
        """What is wrong with `shape`, if anything. Names that it sizes are added to `sizes`."""
        axes = list(self.axes)
        if ... in axes and len(shape) >= len(axes) - 1:
            at = axes.index(...)
            axes[at : at + 1] = [Axis(None, None)] * (len(shape) - len(axes) + 1)
        if len(axes) != len(shape) or ... in axes:
            return f"it has {len(shape)} axes"
        for i, ((name, wanted), size) in enumerate(zip(axes, shape, strict=True)):
            if wanted is not None and size != wanted:
                return (
                    f"{f'axis {i}' if name is None else repr(name)} has size {size}, not {wanted}"
                )
            known, source = sizes.setdefault(name, (size, who)) if name is not None else (size, who)
            if known != size:
                return f"{name!r} is {size} here but {known} in {source}"
        return None

    def with_dtype(self, data: Values, who: str, *, cast: bool) -> Values:
        """`data` with the required dtype. With `cast` its own dtype was only a guess."""
        wanted, dtype = self.options.dtype, data.dtype
        if wanted is None:
            return data
        if _is_kind(wanted):
            if jnp.issubdtype(dtype, wanted):
                return data
            wanted = float if cast and jnp.issubdtype(np.float32, wanted) else wanted
        if not _is_kind(wanted):
            wanted = jnp.dtype(wanted)
            if dtype == wanted:
                return data
            if is_numeric(dtype) and is_numeric(wanted):
                # A 64-bit array will be 32-bit by the time that JAX computes on it.
                if canonical(dtype) == canonical(wanted):
                    if cast:
                        _check_range(data, who)
                    return to_device(data, who)
                if cast and (converted := _cast_if_safe(np.asarray(data), wanted)) is not None:
                    return to_device(converted, who)
        name = getattr(wanted, "__name__", wanted)
        raise SpecError(f"{who} must have dtype {name}, not {dtype}. Cast it with .astype.")


def _check_range(data: Values, who: str) -> None:
    """Refuse host floats that would become infinite in JAX's narrower dtype."""
    if isinstance(data, np.ndarray) and data.dtype.kind in "fc":
        narrow = canonical(data.dtype)
        if narrow != data.dtype and _cast_if_safe(data, narrow) is None:
            raise SpecError(
                f"{who} has a number that does not fit {narrow}. Turn on jax_enable_x64."
            )


def _cast_if_safe(values: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
    with np.errstate(all="ignore"):
        if values.dtype.kind == "c" and dtype.kind != "c":
            return None
        converted = values.astype(dtype)
        if jnp.issubdtype(dtype, jnp.inexact):
            return converted if (np.isfinite(converted) == np.isfinite(values)).all() else None
        return converted if (converted == values).all() else None


def check_array(
    spec: Spec, value: object, sizes: Sizes, who: str, *, cast: bool = False
) -> jax.Array:
    """`value` as a JAX array that meets `spec`."""
    if not (is_jax(value) or isinstance(value, np.ndarray | np.generic | int | float | complex)):
        fix = " Get its array with xjax.unwrap, or annotate it with DataArray."
        fix = fix if isinstance(value, xr.DataArray) else ""
        raise SpecError(f"{who} must be an array, not a {type(value).__name__}.{fix}")
    if isinstance(value, np.ma.MaskedArray):
        raise SpecError(f"{who} is a masked array, and JAX has no masks. Use .filled(np.nan).")
    cast = cast or isinstance(value, int | float | complex)
    values = spec.with_dtype(value if is_jax(value) else np.asarray(value), who, cast=cast)
    if cast:
        _check_range(values, who)
    array = to_device(values, who)
    fixed = spec.fixed_shape
    same_size = fixed is not None and math.prod(fixed) == array.size
    if spec.options.reshape and same_size and array.shape != fixed:
        array = array.reshape(fixed)
    before = dict(sizes)
    problem = spec.misfit(array.shape, sizes, who)
    if problem is None:
        return array
    fix = " To take any array of this size, add Options(reshape=True)." if same_size else ""
    for order in itertools.permutations(range(array.ndim)) if array.ndim <= 6 else ():
        if spec.misfit(tuple(array.shape[i] for i in order), dict(before), who) is None:
            fix = f" Its axes seem to be in another order: try .transpose{order}."
            break
    raise SpecError(
        f"{who} must have shape {spec.shape_text}, but has {array.shape}: {problem}.{fix}"
    )


def check_labelled(
    spec: Spec, value: object, sizes: Sizes, who: str, *, cast: bool = False
) -> xr.DataArray:
    """`value` as a DataArray that meets `spec`, with its dims in that order."""
    if not isinstance(value, xr.DataArray):
        raise SpecError(
            f"{who} must be a DataArray with dims {spec.shape_text}, not a {type(value).__name__}."
        )
    order = [axis if axis is ... else axis.name for axis in spec.axes]
    missing = [name for name in order if name is not ... and name not in value.dims]
    extra = [dim for dim in value.dims if dim not in order]
    if missing or (extra and ... not in order):
        detail = (
            f"lacks {missing[0]!r}. {suggestion(missing[0], extra) if extra else ''}"
            if missing
            else f"also has {extra}."
        )
        raise SpecError(
            f"{who} must have dims {spec.shape_text}, but has {value.dims}, which {detail}".rstrip()
        )
    dims = tuple(dim for name in order for dim in (extra if name is ... else [name]))
    value = value if value.dims == dims else value.transpose(*dims, transpose_coords=False)
    if problem := spec.misfit(value.shape, sizes, who):
        raise SpecError(
            f"{who} must have dims {spec.shape_text}, but has {dict(value.sizes)}: {problem}."
        )
    units, found = spec.options.units, value.attrs.get("units")
    if units is not None and not (isinstance(found, str) and found == units):
        raise SpecError(
            f"{who} must have units {units!r}, but has {found!r}. Convert it, and set "
            "attrs['units']."
        )
    if (
        spec.options.dtype is not None
        and (data := spec.with_dtype(value.data, who, cast=cast)) is not value.data
    ):
        value = value.copy(deep=False, data=data)
    return value


def check_dataset(
    specs: dict[Hashable, Spec], value: object, sizes: Sizes, who: str, *, cast: bool = False
) -> xr.Dataset:
    """`value` as a Dataset whose variables meet `specs`. It may have others too."""
    if not isinstance(value, xr.Dataset):
        raise SpecError(f"{who} must be a Dataset, not a {type(value).__name__}.")
    changed = {}
    for name, spec in specs.items():
        if name not in value.variables:
            raise SpecError(
                f"{who} lacks the variable {name!r}. {suggestion(name, value.data_vars)}"
            )
        array = value[name]
        if (
            checked := check_labelled(spec, array, sizes, f"{who}[{name!r}]", cast=cast)
        ) is not array:
            changed[name] = checked.variable
    return value.assign(changed) if changed else value
