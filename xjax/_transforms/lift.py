"""Calling a function of raw arrays on labelled ones."""

import functools
import inspect
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence

import jax
import jax.numpy as jnp
import xarray as xr

from xjax._base.errors import XjaxError, suggestion
from xjax._base.pickling import picklable
from xjax._base.types import Dims, Names, PyTree, as_names
from xjax._boundary.merging import dataset_of
from xjax._boundary.objects import is_xarray
from xjax._jax.arrays import is_numeric, to_device
from xjax._xarray.parts import DATA, LABELLED, assemble, data_arrays, disassemble, new_variable

# The arguments of a call, by position and by keyword.
Arguments = Mapping[int | str, PyTree]


def _title(f: Callable[..., object]) -> str:
    return f"lift({getattr(getattr(f, 'func', f), '__name__', 'f')})"


def _has_default_axis(f: Callable[..., object]) -> bool:
    """Whether `f`, if it is given no axis, picks one by its position."""
    try:
        parameter = inspect.signature(f).parameters.get("axis")
    except (TypeError, ValueError):
        return False
    return parameter is not None and parameter.default not in (None, parameter.empty)


def _labelled(f: Callable[..., object], frame: PyTree, dims: Dims, result: PyTree) -> PyTree:
    """One result, with the labels of the broadcast arguments that its shape has room for."""
    values, sizes = to_device(result, f"the result of {_title(f)}"), dict(frame.sizes)
    layouts = [
        (sizes, ()),
        ({dim: n for dim, n in sizes.items() if dim not in dims}, dims),
        ({dim: 1 if dim in dims else n for dim, n in sizes.items()}, dims),
        *([] if dims else [({}, frame.dims)]),
    ]
    for layout, gone in layouts:
        if values.shape == tuple(layout.values()):
            parts = disassemble(frame)
            coords = {k: v for k, v in parts.coords() if set(gone).isdisjoint(v.dims)}
            variable = new_variable(tuple(layout), values, frame.attrs)
            return assemble(parts.having({DATA: variable, **coords}))
    raise XjaxError(
        f"{_title(f)} cannot label a result of shape {values.shape}, from arguments of sizes "
        f"{sizes}{f' and dim={list(dims)}' if dims else ''}.\nName the dims that it reduces with "
        "dim=. For new or resized dims, use xr.apply_ufunc with output_core_dims."
    )


def _check_dims(
    f: Callable[..., object], dims: Iterable[Hashable], known: Collection[Hashable]
) -> None:
    for missing in (each for each in dims if each not in known):
        raise XjaxError(
            f"{_title(f)}: no argument has the dim {missing!r}. {suggestion(missing, known)}"
        )


def _on_arrays(f: Callable[..., PyTree], arguments: Arguments, dim: Names) -> PyTree:
    labelled = {key: x for key, x in arguments.items() if isinstance(x, LABELLED)}
    raw = dict(arguments)

    def broadcast(*arrays: PyTree) -> jax.Array:
        whole = jnp.broadcast_arrays(*map(to_device, arrays))
        raw.update(zip(labelled, whole, strict=True))
        return whole[0]

    options = xr.get_options()
    keep_attrs = options["keep_attrs"] is not False and "drop_conflicts"
    frame = xr.apply_ufunc(
        broadcast,
        *labelled.values(),
        join=options["arithmetic_join"],
        keep_attrs=keep_attrs,
        dask="allowed",
    )
    dims = () if dim is None else frame.dims if dim is ... else as_names(dim)
    _check_dims(f, dims, frame.dims)
    if dim is not None:
        axes = tuple(map(frame.dims.index, dims))
        raw["axis"] = axes[0] if len(axes) == 1 else axes
    elif frame.ndim > 1 and _has_default_axis(f):
        raise XjaxError(
            f"{_title(f)} works along an axis. Say which with dim=, one of {frame.dims}."
        )
    args = [value for key, value in raw.items() if isinstance(key, int)]
    result = f(*args, **{key: value for key, value in raw.items() if isinstance(key, str)})
    return jax.tree.map(functools.partial(_labelled, f, frame, dims), result)


def _on_datasets(f: Callable[..., PyTree], arguments: Arguments, dim: Names) -> PyTree:
    labelled = {k: x for k, x in arguments.items() if isinstance(x, xr.Dataset | xr.DataArray)}
    join = xr.get_options()["arithmetic_join"]
    aligned = xr.align(*labelled.values(), join=join, copy=False)
    arguments = {**arguments, **dict(zip(labelled, aligned, strict=True))}
    datasets = {key: x for key, x in arguments.items() if isinstance(x, xr.Dataset)}
    opened = {key: data_arrays(each) for key, each in datasets.items()}
    first, *others = opened.values()
    if any(each.keys() != first.keys() for each in others):
        raise XjaxError(
            f"{_title(f)}: the Datasets' variables differ: {list(map(list, opened.values()))}."
        )
    named: Sequence[Hashable] = () if dim is None or dim is ... else as_names(dim)
    known = {each for x in labelled.values() for each in x.dims}
    _check_dims(f, named, known)

    results = {}
    for name, array in first.items():
        own = {**arguments, **{key: each[name] for key, each in opened.items()}}
        present = [d for d in named if any(d in x.dims for x in own.values() if is_xarray(x))]
        if is_numeric(array.dtype) and (present or not named):
            results[name] = _on_arrays(f, own, present if named else dim)
    gone = {d for d in named or known if not any(d in x.coords for x in _arrays_in(results))}
    # As in xarray's reductions, a variable that the function does not apply to stays as it is.
    kept = {
        k: v
        for k, v in first.items()
        if k not in results and (dim is None or gone.isdisjoint(v.dims))
    }
    source = next(iter(datasets.values()))

    def gathered(*arrays: xr.DataArray) -> xr.Dataset | None:
        found = dict(zip(results, arrays, strict=True)) | kept
        attrs = source.attrs if xr.get_options()["keep_attrs"] is not False else None
        return dataset_of(
            {name: found[name] for name in first if name in found}, attrs, like=source
        )

    return jax.tree.map(gathered, *results.values(), is_leaf=is_xarray) if results else gathered()


def _arrays_in(tree: PyTree) -> list[xr.DataArray]:
    return jax.tree.leaves(tree, is_leaf=is_xarray)


def lift(f: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Make a function of raw arrays take DataArrays and Datasets.

    Args:
        f: A function that works on each cell, or along the axes that its `axis` argument gives.

    Returns:
        A function of the same arguments, with `dim=` in place of `axis=`. The labelled ones are
        aligned and broadcast by name. The dims in `dim` stay or go, as the shape of the result
        shows, and any other shape is an error. A Dataset's variables that lack them stay as they
        are.

    Examples:
        >>> scores = xr.DataArray([[0.0, 0.0]], dims=("query", "key"))
        >>> lift(jax.nn.softmax)(scores, dim="key").values
        array([[0.5, 0.5]], dtype=float32)
        >>> lift(jax.nn.logsumexp)(scores, dim="key").dims
        ('query',)
    """

    @functools.wraps(f, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def lifted(*args: PyTree, dim: Names = None, **kwargs: PyTree) -> PyTree:
        arguments: Arguments = {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]
        found = [x for x in _arrays_in((args, list(kwargs.values()))) if is_xarray(x)]
        if not found and dim is None:
            return f(*args, **kwargs)
        if not found or len(found) != sum(isinstance(x, LABELLED) for x in arguments.values()):
            raise TypeError(
                f"{_title(f)} takes each DataArray or Dataset as an argument of its own.\nFor a "
                "DataTree or another pytree, use xjax.tree.map."
            )
        if "axis" in kwargs:
            raise TypeError(f"{_title(f)} takes dim=, by name, in place of axis=.")
        has_dataset = any(isinstance(x, xr.Dataset) for x in found)
        return (_on_datasets if has_dataset else _on_arrays)(f, arguments, dim)

    del lifted.__wrapped__  # its signature is not that of `f`
    return picklable(lifted, lift, f)
