"""xjax's own primitives, and their rules for JAX's transforms."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from xjax._base.types import PyTree
from xjax._jax.internals import (
    PRIMITIVES,
    TAYLOR,
    Targets,
    ad,
    batching,
    extend,
    fault_in,
    ir,
    jet,
    mlir,
    partial_eval,
    require,
)
from xjax._jax.releases import declare_local

Rule = Callable[..., PyTree]


def lowered(function: Rule, *, multiple_results: bool) -> Rule:
    """The rule that lowers a primitive as this function of arrays."""

    def lower(
        context: mlir.LoweringRuleContext, *operands: ir.Value, **options: object
    ) -> Sequence[ir.Value]:
        return mlir.lower_fun(function, multiple_results)(context, *operands, **options)

    return lower


def _pruned(
    is_needed: Callable[[int, bool], bool], are_used: Sequence[bool], *rest: PyTree
) -> tuple[list[bool], extend.JaxprEqn | None]:
    step = rest[-1]  # JAX 0.12 gives the rule one more argument before it, and 0.10 does not
    stays = is_needed(len(step.invars), any(are_used))
    return [stays] * len(step.invars), step if stays else None


def _split_off(
    primitive: extend.Primitive,
    is_needed: Callable[[int, bool], bool],
    trace: PyTree,
    *operands: PyTree,
    **options: object,
) -> PyTree:
    """For its gradient JAX splits the step of a scan, and keeps only what leads to a result."""
    results = trace.default_process_primitive(primitive, operands, options)
    # JAX 0.6 has this list of more things to keep, and 0.4 does not.
    if is_needed(len(operands), False) and hasattr(trace, "effect_handles"):
        trace.effect_handles += [x for x in results if getattr(x, "_trace", None) is trace]
    return results


class Primitive:
    """A primitive that is refused, in the name of `feature`, if JAX lacks what its rules need."""

    def __init__(self, name: str, feature: str, *needs: Targets, multiple_results: bool) -> None:
        self._feature, self._needs = feature, (PRIMITIVES, *needs)
        self.is_usable = fault_in(*self._needs) is None
        if self.is_usable:
            self._primitive = extend.Primitive(name)
            self._primitive.multiple_results = multiple_results
            declare_local(self._primitive)

    @property
    def raw(self) -> extend.Primitive:
        """JAX's object for it."""
        if not self.is_usable:
            require(self._feature, *self._needs)
        return self._primitive

    def bind(self, *operands: PyTree, **options: object) -> PyTree:
        """Apply it."""
        return self.raw.bind(*operands, **options)

    def define(
        self,
        *,
        eagerly: Rule,
        types: Rule,
        lower: Rule,
        has_effects: bool = False,
        lower_on_cpu: Rule | None = None,
        batched: Rule | None = None,
        jvp: Rule | None = None,
        transposed: Rule | None = None,
        taylor: Rule | None = None,
        is_needed: Callable[[int, bool], bool] | None = None,
    ) -> None:
        """Give it its rules. With `has_effects`, `types` gives those beside the types.

        `is_needed` says whether JAX must keep a step, from how many operands it has and whether a
        result is used.
        """
        if not self.is_usable:
            return
        primitive = self._primitive
        primitive.def_impl(eagerly)
        (primitive.def_effectful_abstract_eval if has_effects else primitive.def_abstract_eval)(
            types
        )
        mlir.register_lowering(primitive, lower)
        if lower_on_cpu:
            mlir.register_lowering(primitive, lower_on_cpu, platform="cpu")
        if batched:
            batching.primitive_batchers[primitive] = batched
        if jvp:
            ad.primitive_jvps[primitive] = jvp
        if transposed:
            ad.primitive_transposes[primitive] = transposed
        if is_needed:
            partial_eval.dce_rules[primitive] = functools.partial(_pruned, is_needed)
            rule = functools.partial(_split_off, primitive, is_needed)
            partial_eval.custom_partial_eval_rules[primitive] = rule
        if taylor and not fault_in(TAYLOR):
            jet.jet_rules[primitive] = taylor
