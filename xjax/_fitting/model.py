"""The user's function as a program, which can be run long after the function has returned."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from xjax._jax.arrays import to_host
from xjax._jax.internals import JAXPRS, core, extend, require
from xjax._jax.releases import with_x64
from xjax._kernels.checks import known_to_pass
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.framework.programs import FlatJaxpr
from xjax._traceable.call import traceable


@dataclasses.dataclass(frozen=True)
class Model:
    """A function of the coords and the parameters. Two that take the same steps are equal.

    It is traced in float64 for a number of points. It is also traced for two points fewer, if it
    can be, which shows whether it may be given a series with gaps.
    """

    key: Hashable
    # The shapes of the traced arrays that the function closes over. Each program takes those first.
    closed_shapes: tuple[tuple[int, ...], ...]
    programs: Mapping[int, extend.ClosedJaxpr] = dataclasses.field(compare=False, repr=False)

    def takes(self, coords: jax.Array) -> bool:
        """Whether it can be called on these coords."""
        return coords.shape[1] in self.programs

    def __call__(
        self, closed: Sequence[jax.Array], coords: jax.Array, params: jax.Array
    ) -> jax.Array:
        """Its values at the points of each series."""
        program = self.programs[coords.shape[1]]

        def of_one(closed: Sequence[jax.Array], *others: jax.Array) -> jax.Array:
            given = zip(closed, self.closed_shapes, program.in_avals, strict=False)
            arrays = (array.reshape(shape).astype(like.dtype) for array, shape, like in given)
            return extend.jaxpr_as_fun(program)(*arrays, *others)[0]

        return jax.vmap(of_one, -1, -1)(closed, coords, params)


def _is_open(constant: object) -> bool:
    return isinstance(constant, jax.core.Tracer)


def _key_of(program: extend.ClosedJaxpr) -> Hashable:
    flat = FlatJaxpr(program)
    constants = ((x.dtype, x.shape, x.tobytes()) for x in map(to_host, flat.constants))
    return tuple(program.in_avals), tuple(flat.steps), flat.results, tuple(constants)


def _with_arguments(program: extend.ClosedJaxpr, closed: Sequence[jax.Array]) -> extend.ClosedJaxpr:
    """A program that takes the tracers which it has closed over."""

    def run(arrays: Sequence[jax.Array], *others: jax.Array) -> Sequence[jax.Array]:
        given = dict(zip(map(id, closed), arrays, strict=True))
        constants = [given.get(id(each), each) for each in program.consts]
        return core.eval_jaxpr(program.jaxpr, constants, *others)

    shapes = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in (*closed, *program.in_avals)]
    return jax.make_jaxpr(run)(shapes[: len(closed)], *shapes[len(closed) :])


def traced_model(
    function: Callable[..., jax.Array], coord_count: int, size: int, param_count: int
) -> tuple[Model, list[jax.Array]]:
    """The model of a function that is written for NumPy, and the tracers that it closes over."""
    require("curvefit", JAXPRS)

    def trace(size: int) -> extend.ClosedJaxpr:
        def values(coords: jax.Array, params: jax.Array) -> jax.Array:
            result = traceable(function)(coords.squeeze(), *params)
            with numpy_rules():
                return jnp.broadcast_to(jnp.asarray(result).real.astype(float), (size,))

        shapes = (coord_count, size), (param_count,)
        return jax.make_jaxpr(values)(*(jax.ShapeDtypeStruct(x, np.float64) for x in shapes))

    with with_x64(True), known_to_pass():
        programs = {size: trace(size)}
        # It has run once, so an error now only says that it needs all the points.
        with contextlib.suppress(Exception):
            programs |= {size - 2: trace(size - 2)} if size > 2 else {}
        found = {id(x): x for each in programs.values() for x in each.consts if _is_open(x)}
        if closed := list(found.values()):
            programs = {size: _with_arguments(each, closed) for size, each in programs.items()}
    shapes = tuple(each.shape for each in closed)
    return Model(tuple(map(_key_of, programs.values())), shapes, programs), closed
