"""A jaxpr as one flat list of simple steps, from which its reach can be read.

Calls are written out, and so are the kernels that only move or add cells. A product of matrices
becomes a product of cells and a sum. Steps that lead to no result are left out.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np

from xjax._base.types import PyTree
from xjax._jax.internals import JAXPRS, PLAIN_CALLS, SCOPES, extend, require
from xjax._jax.releases import plain_jaxpr
from xjax._kernels.framework.kernel import Kernel

# These give their last operands as they are.
_UNCHANGED = frozenset(
    """copy copy_p device_put name optimization_barrier sharding_constraint stop_gradient xjax_check
    xjax_stored_cotangent""".split()
)


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """One array of a program. It is an "input", a "constant", or a result of a primitive."""

    name: str
    shape: tuple[int, ...]
    operands: tuple["Step", ...] = ()
    options: Mapping[str, PyTree] = dataclasses.field(default_factory=dict)
    # The names of the operations that it is a part of, such as "rolling.mean".
    scope: str = ""

    @property
    def title(self) -> str:
        """What a message calls it."""
        return self.scope.rpartition("/")[2] or f"JAX's {self.name}"


class Steps(NamedTuple):
    """A program. Each step comes after its operands."""

    needed: Sequence[Step]
    outputs: Sequence[Step]


def _product_and_sum(product: Step) -> Step:
    (left, right), scope = product.operands, product.scope
    summed, batch = product.options["dimension_numbers"]
    shape = (*product.shape, *(left.shape[axis] for axis in summed[0]))
    free, last = iter(range(len(batch[0]), len(shape))), range(len(product.shape), len(shape))
    factors = []
    for side, operand in enumerate((left, right)):
        places = dict(zip(batch[side], range(len(shape)), strict=False))
        places |= dict(zip(summed[side], last, strict=True))
        axes = [places[i] if i in places else next(free) for i in range(len(operand.shape))]
        options = {"broadcast_dimensions": axes}
        factors.append(Step("broadcast_in_dim", shape, (operand,), options, scope))
    terms = Step("mul", shape, tuple(factors), {}, scope)
    return Step("reduce_sum", product.shape, (terms,), {"axes": tuple(last)}, scope)


def _piece(split: Step, number: int) -> Step:
    starts, axis = [0] * len(split.shape), split.options["axis"]
    starts[axis] = sum(split.options["sizes"][:number])
    ends = np.add(starts, split.shape).tolist()
    options = {"start_indices": starts, "limit_indices": ends, "strides": None}
    return dataclasses.replace(split, name="slice", options=options)


def _results(equation: extend.JaxprEqn, operands: tuple[Step, ...], outer: str) -> Sequence[Step]:
    name, options = equation.primitive.name, equation.params
    # Transforms are in the stack too, as in "transpose(jvp(mean))".
    own = re.sub(r"\w+\(|\)", "", str(equation.source_info.name_stack))
    scope = "/".join(filter(None, [outer, *own.split("/")]))
    if name in _UNCHANGED:
        return operands[-len(equation.outvars) :]
    if name == "reduce_and" and scope.endswith("interp/all"):
        # One NaN spoils all the series of a spline, as in SciPy. In blocks it spoils only its own.
        return [_constant(np.True_)]
    if name in PLAIN_CALLS:
        (called,) = (options[x] for x in ("jaxpr", "call_jaxpr", "fun_jaxpr") if x in options)
        return _written_out(called, operands, scope)
    if name == "xjax_kernel" and (kernel := options["kernel"]).is_plain:
        assert isinstance(kernel, Kernel)
        form = jax.jit(lambda *x: kernel.differentiated(x, options["axes"]))
        types: PyTree = [each.aval for each in equation.invars]
        shapes = (jax.ShapeDtypeStruct(each.shape, each.dtype) for each in types)
        return _written_out(plain_jaxpr(form.trace(*shapes)), operands, scope)
    if name == "xjax_strong_zeros":
        name, options = options["product"].primitive.name, dict(options["product"].options)
    all_shapes = (getattr(each.aval, "shape", ()) for each in equation.outvars)
    steps = [Step(name, shape, operands, options, scope) for shape in all_shapes]
    if name == "split":
        return list(map(_piece, steps, range(len(steps))))
    return list(map(_product_and_sum, steps)) if name == "dot_general" else steps


def _constant(value: PyTree) -> Step:
    return Step("constant", np.shape(value), options={"value": value})


def _written_out(program: PyTree, inputs: Sequence[Step], scope: str) -> list[Step]:
    jaxpr: PyTree = getattr(program, "jaxpr", program)
    constants = getattr(program, "consts", ())
    given = *map(_constant, constants), *inputs
    steps = dict(zip((*jaxpr.constvars, *jaxpr.invars), given, strict=True))

    def read(variable: PyTree) -> Step:
        return _constant(variable.val) if isinstance(variable, extend.Literal) else steps[variable]

    for equation in (each for each in jaxpr.eqns if each.outvars):
        results = _results(equation, tuple(map(read, equation.invars)), scope)
        steps.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def steps_of(traced: jax.stages.Traced) -> Steps:
    """The steps of a traced program."""
    require("xjax.dask", JAXPRS, SCOPES)
    variables = (program := plain_jaxpr(traced)).jaxpr.invars
    inputs = [Step("input", x.aval.shape, options={"number": i}) for i, x in enumerate(variables)]
    outputs = _written_out(program, inputs, "")
    # A long rollout is too deep for recursion.
    needed, waiting = dict[Step, None](), list(outputs)
    while waiting:
        if unmet := [each for each in waiting[-1].operands if each not in needed]:
            waiting += unmet
        else:
            needed[waiting.pop()] = None
    return Steps(list(needed), outputs)
