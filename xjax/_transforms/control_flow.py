"""`cond`, `while_loop` and `fori_loop`, whose branches and steps are matched by name."""

import operator
from collections.abc import Callable, Hashable
from typing import cast

import jax
import jax.numpy as jnp
import xarray as xr
from jax import lax
from jax.typing import ArrayLike

from xjax._base.blame import blaming
from xjax._base.types import Attrs, Carry, PyTree, T
from xjax._boundary.attrs import freeze_value
from xjax._boundary.flat import Arrays, Changes, Flat
from xjax._boundary.match import Template, only_labels
from xjax._boundary.objects import is_xarray
from xjax._jax.arrays import as_jax_operand
from xjax._jax.enclosing import in_branch, keeping_loops
from xjax._jax.tracing import is_tracer
from xjax._kernels.checks import unchecked
from xjax._mesh.explicit import with_spec
from xjax._mesh.specs import spec_of
from xjax._transforms.carry import StepFingerprint, changed, check_later_steps, index_changes
from xjax._transforms.loop import COUNT, Framework, Loop
from xjax._transforms.nnx_nodes import call_keeping_updates
from xjax._xarray.parts import assemble, disassemble

Scalar = ArrayLike | xr.DataArray | xr.Variable


def _scalar(value: Scalar, what: str, fix: str = "") -> ArrayLike:
    if not is_xarray(value):
        return as_jax_operand(cast(ArrayLike, value))
    if isinstance(value, xr.DataArray | xr.Variable) and not value.ndim:
        return as_jax_operand(value.data)
    found = f"has dims {value.dims}" if hasattr(value, "ndim") else f"is a {type(value).__name__}"  # type: ignore[union-attr]
    raise TypeError(f"{what} must be a scalar, but it {found}.{fix}")


def _predicate(value: Scalar, what: str) -> ArrayLike:
    return _scalar(
        value, what, "\nReduce it with .any() or .all(), or choose by cell with xr.where."
    )


def _common_attrs(left: Attrs | None, right: Attrs | None) -> Attrs:
    left, right = left or {}, right or {}
    return {
        k: v for k, v in left.items() if k in right and freeze_value(v) == freeze_value(right[k])
    }


def _agreed(one: PyTree, other: PyTree) -> PyTree:
    """`one`, less the name, attrs and coords that `other` does not share."""
    if not is_xarray(one):
        return one
    mine, theirs = disassemble(one), disassemble(other)
    variables: dict[Hashable, xr.Variable] = {}
    for name, variable in mine.variables.items():
        if name in theirs.variables:
            variables[name] = variable.copy(deep=False)
            variables[name].attrs = _common_attrs(variable.attrs, theirs.variables[name].attrs)
            variables[name].encoding = _common_attrs(
                variable.encoding, theirs.variables[name].encoding
            )
    name, attrs = (
        mine.name if mine.name == theirs.name else None,
        _common_attrs(mine.attrs, theirs.attrs),
    )
    return assemble(mine._replace(name=name, attrs=attrs).having(variables))


def cond(
    pred: Scalar, true_fun: Callable[..., T], false_fun: Callable[..., T], *operands: PyTree
) -> T:
    """As `lax.cond`, but the two results are matched by name.

    Args:
        pred: A scalar, labelled or not.
        true_fun: What to run if it holds.
        false_fun: What to run if not. Its result must have the same variables, sizes and labels,
            but its attrs and the order of its variables, dims and labels may differ.
        *operands: The arguments of both.

    Returns:
        The result of one branch. If `pred` is traced, it has the order of `true_fun`'s, and only
        the name, attrs and coords that both give.

    Examples:
        >>> rain = xr.DataArray([1.0, 3.0], dims="x")
        >>> cond(rain.sum() > 2, lambda a: a / a.sum(), lambda a: a, rain).values
        array([0.25, 0.75], dtype=float32)
    """
    pred, given = _predicate(pred, "The predicate of cond"), Flat(operands)
    # The labels of each branch. The one that JAX traces first lays out the arrays for both.
    results: dict[str, PyTree] = {}
    # The same, before the second is put in the order of the first.
    as_given: dict[str, PyTree] = {}
    specs: dict[str, tuple[object, ...]] = {}

    def layout() -> Template:
        first = next(iter(results))
        second = "false_fun" if first == "true_fun" else "true_fun"
        return Template(results[first], f"The result of {second}", f"that of {first}")

    def branch(name: str, fun: Callable[..., T]) -> Callable[[Arrays], Arrays]:
        @keeping_loops
        def raw(arrays: Arrays) -> Arrays:
            with blaming(), in_branch(lambda: jnp.not_equal(pred, 0) == (name == "true_fun")):
                result = call_keeping_updates("cond", fun, given.build(arrays), {})
            as_given[name] = only_labels(result)
            result = layout().ordered(result) if results else result
            results[name] = only_labels(result)
            template = layout()
            shapes = template.arrays
            absent = {k: jnp.zeros(shapes[k].shape, shapes[k].dtype) for k in template.coords}
            matched = template.match(result, absent)
            return {k: with_spec(x, specs.setdefault(k, spec_of(x))) for k, x in matched.items()}

        return raw

    branches = branch("true_fun", true_fun), branch("false_fun", false_fun)
    arrays = lax.cond(pred, *branches, given.on_device("operands"))
    name = "true_fun" if is_tracer(pred) or pred else "false_fun"
    chosen = layout().labelled_as(results[name], arrays)
    if is_tracer(pred):
        chosen = Template(chosen).map_pairs(_agreed, results["false_fun"])
    return Template(as_given[name]).ordered(chosen)


def while_loop(
    cond_fun: Callable[[Carry], Scalar], body_fun: Callable[[Carry], Carry], init_val: Carry
) -> Carry:
    """As `lax.while_loop`, but the state is matched by name.

    Args:
        cond_fun: Gives a scalar, labelled or not, that says whether to go on.
        body_fun: Gives the next state. It may change attrs and the order of variables, dims and
            labels, but not the labels themselves. Each step sees the attrs and the order of
            `init_val`.
        init_val: The first state.

    Returns:
        The last state. Under a transform it has a step's attrs and coords, even after no steps.

    Examples:
        >>> field = xr.DataArray([8.0, 2.0], dims="x")
        >>> while_loop(lambda a: a.max() > 1, lambda a: a / 2, field).values
        array([1.  , 0.25], dtype=float32)
    """
    template, stepped = Template(init_val, "The next state", "init_val"), None

    def goes_on(carry: tuple[Arrays, jax.Array]) -> ArrayLike:
        return _predicate(cond_fun(template.build(carry[0])), "The result of cond_fun")

    @keeping_loops
    def step(carry: tuple[Arrays, jax.Array]) -> tuple[Arrays, jax.Array]:
        nonlocal stepped
        # Under vmap, the slices that have finished go on with the others.
        with blaming(), in_branch(unchecked()(lambda: jnp.asarray(goes_on(carry)))):
            state = template.ordered(body_fun(template.build(carry[0])))
        stepped = only_labels(state)
        return template.next_carry(state, carry[0]), jnp.array(True)

    last, has_stepped = lax.while_loop(
        goes_on, step, (template.on_device("init_val"), jnp.array(False))
    )
    if not (is_tracer(has_stepped) or has_stepped):
        return template.build(last)
    result = template.labelled_as(stepped, last)

    def next_step(changes: Changes) -> tuple[PyTree, bool]:
        state = template.build(last, changes)
        after = template.ordered(body_fun(state))
        moved = changed(Flat(result).labels, Flat(after).labels)
        return (cond_fun(state), after), not changes.keys().isdisjoint(moved)

    changes = index_changes(template.labels, Flat(result).labels)
    check_later_steps("while_loop", changes, lambda x: StepFingerprint.of(lambda: next_step(x)))
    return result


def fori_loop(
    lower: Scalar,
    upper: Scalar,
    body_fun: Callable[[jax.Array, Carry], Carry],
    init_val: Carry,
    *,
    unroll: int | bool | None = None,
) -> Carry:
    """As `lax.fori_loop`, but the state is matched by name.

    Args:
        lower: The first count, an integer that may be labelled.
        upper: The count to stop before. If neither bound is traced, the loop is a `scan`: it has
            a gradient, and the state may advance its labels. Otherwise it is a `while_loop`.
        body_fun: Takes the count and the state, and gives the next state.
        init_val: The first state.
        unroll: As in JAX.

    Returns:
        The last state.

    Examples:
        >>> float(fori_loop(0, xr.DataArray(4), lambda i, a: a + i, xr.DataArray(0.0)))
        6.0
    """
    first, end = _scalar(lower, "The lower bound"), _scalar(upper, "The upper bound")
    if not all(jnp.issubdtype(jnp.result_type(x), jnp.integer) for x in (first, end)):
        raise TypeError("The bounds of fori_loop must be integers.")
    if is_tracer(first) or is_tracer(end):
        if unroll not in (None, False, 1) or unroll is True:
            raise ValueError("fori_loop can be unrolled only if its bounds are not traced.")
        start = jnp.asarray(first, jnp.result_type(first, end)), init_val
        return while_loop(lambda x: x[0] < end, lambda x: (x[0] + 1, body_fun(*x)), start)[1]

    def step(state: Carry, count: jax.Array) -> tuple[Carry, None]:
        return body_fun(count, state), None

    counts = jnp.arange(operator.index(first), operator.index(end))  # type: ignore[arg-type]
    options = {"reverse": False, "unroll": 1 if unroll is None else unroll}
    framework = Framework(lax.scan, jax.eval_shape, "fori_loop")
    return Loop(framework, step, init_val, counts, COUNT, None, options).run(False)[0]
