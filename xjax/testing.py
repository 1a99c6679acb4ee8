"""Checking that a function gives on JAX what it gives on NumPy."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

from xjax._base.types import Labelled, PyTree, Values
from xjax._boundary.moving import to_jax, to_numpy
from xjax._boundary.objects import is_xarray, map_objects, take_objects
from xjax._boundary.variables import is_leaf_variable, map_variables
from xjax._jax.arrays import is_float, is_jax, is_numeric
from xjax._xarray.parts import Parts, disassemble, with_data

__all__ = ["assert_traceable"]


def _map_floats(change: Callable[[Values], object], tree: PyTree) -> PyTree:
    """Change each array of floats in `tree`, leaving coords alone."""

    def of_variable(parts: Parts, name: Hashable) -> xr.Variable | None:
        variable = parts.variables[name]
        if name in parts.coord_names or not is_float(variable.dtype):
            return None
        return with_data(variable, change(variable.data))

    def of_leaf(leaf: PyTree) -> PyTree:
        return change(leaf) if is_float(getattr(leaf, "dtype", None)) else leaf

    return map_objects(lambda obj: map_variables(obj, of_variable), tree, of_leaf)


def _floats(tree: PyTree) -> list[PyTree]:
    found: list[PyTree] = []
    _map_floats(lambda array: found.append(array) or array, tree)  # type: ignore[func-returns-value]
    return found


def _with_floats(tree: PyTree, arrays: PyTree) -> PyTree:
    remaining = iter(arrays)
    return _map_floats(lambda _: next(remaining), tree)


def _resolution(*trees: PyTree) -> float:
    return max((float(jnp.finfo(x.dtype).eps) for x in _floats(trees)), default=0.0)


@contextlib.contextmanager
def _stage(where: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:
        raise AssertionError(f"{where}: {error}") from None


def _check(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _compare_values(got: PyTree, want: PyTree, rtol: float, atol: float | None) -> None:
    got, want = np.asarray(got), np.asarray(want)
    _check(got.shape == want.shape, f"the shape is {got.shape}, not {want.shape}")
    if not is_numeric(got.dtype):
        xr.testing.assert_equal(*(xr.DataArray(each) for each in (got, want)))
        return
    got, want = (each.astype(complex) for each in (got, want))
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    np.testing.assert_allclose(
        np.real_if_close(got), np.real_if_close(want), rtol, rtol * scale if atol is None else atol
    )


def _compare_objects(got: Labelled, want: Labelled, rtol: float, atol: float | None) -> None:
    mine, theirs = disassemble(got), disassemble(want)
    _check(mine.kind is theirs.kind, f"it is a {mine.kind.__name__}, not a {theirs.kind.__name__}")
    _check(mine.name == theirs.name, f"the name is {mine.name!r}, not {theirs.name!r}")
    for what, found, wanted in (
        ("variables", [k for k, _ in mine.data_vars()], [k for k, _ in theirs.data_vars()]),
        ("coords", set(mine.coord_names), set(theirs.coord_names)),
        ("indexes", set(mine.indexes), set(theirs.indexes)),
    ):
        _check(found == wanted, f"the {what} are {found}, not {wanted}")
    xr.testing.assert_identical(*(xr.Dataset(attrs=each.attrs) for each in (mine, theirs)))
    for name, variable in mine.variables.items():
        other = theirs.variables[name]
        with _stage(mine.title(name)):
            _check(variable.dims == other.dims, f"the dims are {variable.dims}, not {other.dims}")
            xr.testing.assert_identical(
                *(xr.Dataset(attrs=each.attrs) for each in (variable, other))
            )
            _compare_values(variable.values, other.values, rtol, atol)


def _compare(got: PyTree, want: PyTree, rtol: float, atol: float | None) -> None:
    (mine, skeleton), (theirs, other) = take_objects(to_numpy(got)), take_objects(want)
    _check(skeleton == other, f"the structure is {skeleton.treedef}, not {other.treedef}")
    for path, found, wanted in zip(skeleton.paths, mine, theirs, strict=True):
        with _stage(f"result{path}"):
            _check(is_xarray(found) == is_xarray(wanted), "only one has labels")
            (_compare_objects if is_xarray(found) else _compare_values)(found, wanted, rtol, atol)


def _has_left_jax(result: PyTree) -> bool:
    parts = [disassemble(item) for item in take_objects(result)[0] if is_xarray(item)]
    held = [v.data for each in parts for k, v in each.data_vars() if is_leaf_variable(each, k)]
    return bool(held) and not any(map(is_jax, held))


def _summary(result: PyTree, xp: ModuleType) -> PyTree:
    """A scalar that depends unevenly on every finite float of `result`."""
    terms = (
        xp.where(xp.isfinite(x), x, 0).astype(float)
        * np.sin(1 + np.arange(x.size)).reshape(x.shape)
        for x in _floats(result)
    )
    return sum((term.sum() for term in terms), xp.zeros(()))


def _compare_gradient(
    f: Callable[..., PyTree], args: PyTree, host: PyTree, want: PyTree, rtol: float
) -> None:
    gradient = jax.jit(jax.grad(lambda x: _summary(f(*_with_floats(args, x)), jnp)))(_floats(args))
    rng, points = np.random.default_rng(0), _floats(host)
    steps = [np.where(np.isfinite(x), rng.normal(size=x.shape), 0) for x in points]
    terms = [
        np.where(s == 0, 0, np.asarray(g, float)) * s for g, s in zip(gradient, steps, strict=True)
    ]
    size = 1e-7 if _resolution(want) < 1e-10 else _resolution(want) ** (1 / 3)
    moved = ([x + at * s for x, s in zip(points, steps, strict=True)] for at in (size, -size))
    ends = [_summary(to_numpy(f(*_with_floats(host, each))), np) for each in moved]
    found, wanted = sum(term.sum() for term in terms), (ends[0] - ends[1]) / (2 * size)
    total = sum(np.abs(x[np.isfinite(x)].astype(float)).sum() for x in _floats(want))
    noise = max(_resolution(want), 1e-15) * total / size
    allowed = max(rtol, 1e-5) * sum(np.abs(term).sum() for term in terms) + noise
    _check(
        abs(found - wanted) <= allowed,
        f"a directional derivative is {found}, but a finite difference gives {wanted}",
    )


def assert_traceable(
    f: Callable[..., PyTree],
    *args: PyTree,
    rtol: float | None = None,
    atol: float | None = None,
    gradient: bool = True,
) -> None:
    """Check that `f(*args)` gives on JAX data what it gives on NumPy data in float64.

    It runs `f` eagerly and under jit, and compares values, dims, coords, indexes, names, attrs
    and variable order. It then compares the gradient with a finite difference.

    Args:
        f: The function to check.
        *args: Its arguments.
        rtol: The relative tolerance. By default it suits the dtype.
        atol: The absolute tolerance. By default it is `rtol` times the largest value.
        gradient: Whether to check the gradient.

    Returns:
        Nothing. A difference raises AssertionError, and an error from `f` passes through.

    Examples:
        >>> assert_traceable(lambda a: np.sqrt(a).mean("x"), xr.DataArray([1.0, 4.0], dims="x"))
    """

    def on_jax() -> PyTree:
        return to_jax(args)  # afresh for each run, since f may assign to its arguments

    def on_host() -> PyTree:
        return _map_floats(lambda array: array.astype(np.float64), to_numpy(on_jax()))

    want, eager = to_numpy(f(*on_host())), f(*on_jax())
    if rtol is None:
        resolution = _resolution(on_jax(), eager)
        rtol = max(resolution * (4 if resolution > 1e-4 else 200), 1e-9)
    with _stage("Eagerly"):
        _check(not _has_left_jax(eager), "the result holds NumPy data, so the work has left JAX")
        _compare(eager, want, rtol, atol)
    with _stage("Under jit"):
        _compare(jax.jit(lambda *traced: f(*traced))(*on_jax()), want, rtol, atol)
    if gradient and _floats(on_jax()) and _floats(eager):
        with _stage("Under grad"):
            _compare_gradient(f, on_jax(), on_host(), want, rtol)
