"""Running an operation on explicit mesh axes, by the names of its dims.

There each array's sharding is part of its type. JAX refuses a gather, a reshape or a slice whose
sharding is not spelled out, and xarray code has no place to spell it. So an operation runs with the
axes made automatic, and its results then get their types from its operands' dims:

- A dim that survives keeps its mesh axis. If two dims claim one, that of the larger operand wins.
- If the dim is gone, or no longer divides, a result that is larger than a shard takes the mesh axis
  on another dim, and a new one if it can. A smaller result is whole on each device.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from typing import NamedTuple

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from xjax._base.types import Dims, P, PyTree, R, T, as_names
from xjax._jax.arrays import is_jax
from xjax._jax.enclosing import enclosing
from xjax._jax.releases import HAS_TYPED_MESHES
from xjax._jax.tracing import is_tracer
from xjax._mesh.specs import mesh_of, spec_of

Change = Callable[[jax.Array, Dims], jax.Array]
# Gives a value in which each JAX array has been changed, or the same value if none has.
Walk = Callable[[PyTree, Change], PyTree]


class _Claim(NamedTuple):
    """A dim of an operand that is cut over some mesh axes, and the size of a shard along them."""

    dim: Hashable
    names: Dims
    shard_size: int


class Layout:
    """Which explicit mesh axes the dims of some arrays are cut over, or by `specs` should be."""

    def __init__(
        self,
        mesh: AbstractMesh,
        arrays: Sequence[tuple[jax.Array, Dims]],
        specs: Sequence[Sequence[object]] = (),
    ) -> None:
        given = zip(arrays, specs or [spec_of(array) for array, _ in arrays], strict=True)
        self._mesh, self._known = mesh, {dim for _, dims in arrays for dim in dims}
        self._claims = [
            _Claim(dim, as_names(names), array.size // self._count(as_names(names)))
            for (array, dims), spec in sorted(given, key=lambda each: -_cells(each[0][0]))
            for dim, names in zip(dims, spec, strict=True)
            if names
        ]

    def _count(self, names: Dims) -> int:
        return math.prod(self._mesh.shape[name] for name in names)

    def spec(
        self, shape: Sequence[int], dims: Dims, whole: Collection[Hashable] = ()
    ) -> PartitionSpec:
        """The spec for an array with these dims, which cuts none of those in `whole`."""
        spec: list[Dims] = [()] * len(dims)

        def can_take(axis: int, names: Dims) -> bool:
            is_free = not any(
                name in taken for taken in (*spec, enclosing.get().mapped_axes) for name in names
            )
            divides = shape[axis] % self._count(spec[axis] + names) == 0 and shape[axis] != 0
            return is_free and divides and dims[axis] not in whole

        for dim, names, _ in self._claims:
            if dim in dims and not spec[axis := dims.index(dim)] and can_take(axis, names):
                spec[axis] = names
        for _, names, shard_size in self._claims:
            takers = [axis for axis in range(len(dims)) if can_take(axis, names)]
            is_sized = all(isinstance(size, int) for size in (*shape, shard_size))
            if takers and is_sized and math.prod(shape) > shard_size:
                best = max(
                    takers, key=lambda i: (dims[i] not in self._known, not spec[i], shape[i])
                )
                spec[best] += names
        return PartitionSpec(*(names or None for names in spec))

    def place(self, array: jax.Array, dims: Dims, whole: Collection[Hashable] = ()) -> jax.Array:
        """`array`, sharded by that spec."""
        sharding = NamedSharding(self._mesh, self.spec(array.shape, dims, whole))
        return jax.sharding.reshard(array, sharding)


def _cells(array: jax.Array) -> int:
    """The size of an array, but for its symbolic axes, which have no order."""
    return math.prod(size for size in array.shape if isinstance(size, int))


def explicit_mesh(arrays: Iterable[jax.Array]) -> AbstractMesh | None:
    """The mesh of the context or of one of the arrays, if it has explicit axes."""
    if not HAS_TYPED_MESHES:
        return None
    if (context := jax.sharding.get_abstract_mesh()).explicit_axes:
        return context
    for array in arrays:
        if (mesh := mesh_of(array)).explicit_axes:
            return mesh
    return None


def arrays_in(value: PyTree, walk: Walk) -> list[tuple[jax.Array, Dims]]:
    """The JAX arrays that `walk` finds, each with its dims."""
    found = []

    def note(array: jax.Array, dims: Dims) -> jax.Array:
        found.append((array, dims))
        return array

    walk(value, note)
    return found


def _automatic(mesh: AbstractMesh) -> AbstractMesh:
    return mesh.update_axis_types(dict.fromkeys(mesh.explicit_axes, jax.sharding.AxisType.Auto))


def _whole_on(mesh: AbstractMesh, array: jax.Array) -> jax.Array:
    """On automatic axes this changes only the type, and leaves the data where it is."""
    return jax.sharding.reshard(array, NamedSharding(mesh, PartitionSpec()))


def to_auto_axes(array: T) -> T | jax.Array:
    """An array from outside the operation that is running, with a type that fits inside it."""
    if not (HAS_TYPED_MESHES and is_jax(array) and mesh_of(array).explicit_axes):
        return array
    context = jax.sharding.get_abstract_mesh()
    return _whole_on(context, array) if context == _automatic(mesh_of(array)) else array


def on_automatic_axes(walk: Walk, function: Callable[P, R]) -> Callable[P, R]:
    """`function`, fit for explicit axes. `walk` finds its arrays, and those of its result."""

    def on_any_axes(*args: P.args, **kwargs: P.kwargs) -> R:
        given = arrays_in((args, kwargs), walk) if HAS_TYPED_MESHES else []
        mesh = explicit_mesh([array for array, _ in given])
        if mesh is None:
            return function(*args, **kwargs)
        context, originals = jax.sharding.get_abstract_mesh(), {}

        def typed(array: jax.Array, _: Dims) -> jax.Array:
            # One that is on no mesh would get a gradient with the automatic type.
            return _whole_on(mesh, array) if is_tracer(array) and mesh_of(array).empty else array

        def taken_in(array: jax.Array, _: Dims) -> jax.Array:
            inside = to_auto_axes(array)
            originals[id(inside)] = array, inside
            return inside

        if not (context.empty or context.explicit_axes):  # it is part of another such operation
            args, kwargs = walk((args, kwargs), taken_in)
            return function(*args, **kwargs)
        args, kwargs = walk((args, kwargs), typed)
        with jax.sharding.use_abstract_mesh(_automatic(mesh)):
            args, kwargs = walk((args, kwargs), taken_in)
            result = function(*args, **kwargs)
        layout = Layout(mesh, given)

        def given_back(array: jax.Array, dims: Dims) -> jax.Array:
            return originals[id(array)][0] if id(array) in originals else layout.place(array, dims)

        return walk(result, given_back)

    return on_any_axes


def by_size(array: jax.Array) -> Dims:
    """Names for the axes of a raw array. The last of two equal sizes is taken for the same dim."""
    seen, names = Counter[int](), []
    for size in reversed(array.shape):
        seen[size] += 1
        names.append((size, seen[size]))
    return tuple(reversed(names))


def with_spec(array: T, spec: tuple[object, ...]) -> T | jax.Array:
    """`array` with this sharding, if the axes are explicit. Loops and branches must agree on it."""
    if getattr(array, "ndim", None) != len(spec) or spec_of(array) == spec:
        return array
    mesh = explicit_mesh([array] if is_jax(array) else [])
    if mesh is None:
        return array
    own = [x if x and set(as_names(x)) <= set(mesh.explicit_axes) else None for x in spec]
    return jax.sharding.reshard(array, NamedSharding(mesh, PartitionSpec(*own)))


def made_whole(dim: Hashable, xs: PyTree, walk: Walk) -> tuple[PyTree, Change | None]:
    """What a scan along `dim` goes over, which JAX wants whole: its cut moves to another dim.

    If any of it is cut, this also gives what cuts a carry as the slices are, so no step gathers it.
    """

    def cut_ones(tree: PyTree) -> list[tuple[jax.Array, Dims]]:
        return [(array, dims) for array, dims in arrays_in(tree, walk) if any(spec_of(array))]

    cut = cut_ones(xs)
    if (mesh := explicit_mesh([array for array, _ in cut]) if cut else None) is None:
        return xs, None
    of_slices = Layout(mesh, cut)
    xs = walk(xs, lambda x, dims: of_slices.place(x, dims, [dim]) if dim in dims else x)
    of_both = Layout(mesh, cut_ones(xs))
    return xs, lambda x, dims: x if any(spec_of(x)) else of_both.place(x, dims)
