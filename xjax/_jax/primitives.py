"""xjax's own primitives, and their rules for JAX's transforms."""

from __future__ import annotations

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
    ) -> None:
        """Give it its rules. With `has_effects`, `types` gives those beside the types."""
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
        if taylor and not fault_in(TAYLOR):
            jet.jet_rules[primitive] = taylor
