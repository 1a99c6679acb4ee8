"""The JAX arrays in xarray objects with their dims, for sharding by name on explicit mesh axes."""

from collections.abc import Hashable

import jax

from xjax._base.types import Dims, PyTree
from xjax._boundary.moving import to_jax
from xjax._boundary.objects import map_objects
from xjax._boundary.walk import map_arrays
from xjax._jax.arrays import is_jax
from xjax._mesh.explicit import (
    Change,
    Layout,
    arrays_in,
    by_size,
    explicit_mesh,
)
from xjax._mesh.specs import spec_of


def ready_to_scan(init: PyTree, xs: PyTree, dim: Hashable) -> tuple[PyTree, PyTree]:
    """The arguments of a scan along `dim`, which JAX wants whole on explicit axes.

    Its cut moves to another dim. The carry is then cut as the slices are, so no step gathers it.
    """

    def walk(tree: PyTree, change: Change) -> PyTree:
        def plain(leaf: PyTree) -> PyTree:
            return change(leaf, (dim, *by_size(leaf)[1:])[: leaf.ndim]) if is_jax(leaf) else leaf

        return map_objects(lambda each: map_arrays(each, change), tree, plain)

    def cut_ones(tree: PyTree) -> list[tuple[jax.Array, Dims]]:
        return [(array, dims) for array, dims in arrays_in(tree, walk) if any(spec_of(array))]

    if not (cut := cut_ones(xs)) or (mesh := explicit_mesh([cut[0][0]])) is None:
        return init, xs
    of_slices = Layout(mesh, cut)
    xs = walk(xs, lambda x, dims: of_slices.place(x, dims, [dim]) if dim in dims else x)
    of_both = Layout(mesh, cut_ones(xs))

    def carried(array: jax.Array, dims: Dims) -> jax.Array:
        return array if any(spec_of(array)) else of_both.place(array, dims)

    return map_objects(lambda each: map_arrays(to_jax(each), carried), init), xs
