"""The names that xjax takes from outside JAX's stable API, each declared once.

JAX may move or rename any of these in any release. So no module imports them. Each takes the
stand-in for JAX's module from here, which looks a name up when it is first used. The names are
listed by what needs them, and a feature asks `fault_in` about its list. If a name is gone, that
feature takes a slower way or refuses, and `import xjax` still works.

A target is "module:name". After a dot comes a member, a field or a parameter.
"""

import functools
import importlib
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax

from xjax._base.errors import unsupported

Targets = tuple[str, ...]


def _in(module: str, names: str) -> Targets:
    return tuple(f"{module}:{name}" for name in names.split())


# Without these, an eager operation runs step by step, and `check_finite` names no step of a loop.
TRACES = _in("core", "get_opaque_trace_state eval_context")
# Without these, kernels take their portable forms, and gradients and checks on values refuse.
PRIMITIVES = (
    *_in("core", "Primitive.def_effectful_abstract_eval ShapedArray.update"),
    *_in("ad", "primitive_jvps primitive_transposes Zero UndefinedPrimal.aval"),
    *_in("ad", "instantiate_zeros zeros_like_aval"),
    *_in("batching", "primitive_batchers bdim_at_front"),
    *_in("mlir", "register_lowering lower_fun"),
)
# Without these, kernels take their portable forms, and checks on values refuse.
LOWERING = (
    *_in("mlir", "LoweringRuleContext.module_context LoweringRuleContext.avals_in"),
    *_in("mlir", "LoweringRuleContext.replace ModuleContext.axis_context ModuleContext.platforms"),
    *_in("mlir", "ModuleContext.shape_poly_state ShapePolyLoweringState.dim_vars"),
    *_in("mlir", "ShardingContext.num_devices SPMDAxisContext.manual_axes SPMDAxisContext.mesh"),
)
# Without these, XLA alone decides how a kernel is partitioned.
PARTITIONING = (
    *_in("mlir", "ModuleContext.lowering_parameters LoweringParameters.for_export"),
    *_in("mlir", "ModuleContext.backend ModuleContext.replace ShardingContext.device_assignment"),
    *_in("mlir", "ModuleContext.keepalives"),
    *_in("custom_partitioning", "custom_partitioning.def_partition"),
    *_in("core", "Tracer.to_concrete_value"),
)
# Without these, checks on values refuse.
CHECKS = (
    *_in("mlir", "ModuleContext.lowering_parameters LoweringParameters.for_export"),
    *_in("mlir", "ModuleContext.keepalives"),
    *_in("partial_eval", "dce_rules custom_partial_eval_rules"),
)
# Without these, an eager operation runs step by step, and gradients and `np.piecewise` refuse.
JAXPRS = (
    *_in("core", "jaxpr_as_fun ClosedJaxpr.jaxpr ClosedJaxpr.consts ClosedJaxpr.replace"),
    *_in("core", "Jaxpr.eqns Jaxpr.invars Jaxpr.outvars Jaxpr.constvars Jaxpr.replace"),
    *_in("core", "JaxprEqn.primitive JaxprEqn.params JaxprEqn.invars JaxprEqn.outvars"),
    *_in("core", "JaxprEqn.replace Literal.val Var.aval"),
)
# Without these or `JAXPRS`, `xjax.export` refuses.
PRUNING = (*_in("partial_eval", "dce_jaxpr"), *_in("core", "eval_jaxpr"))
# Without these, gradients refuse.
PRODUCTS = _in("primitives", "mul_p div_p dot_general_p conv_general_dilated_p triangular_solve_p")
# Without these, `jet` finds no rule for a kernel.
TAYLOR = _in("jet", "jet jet_rules")
# Without this or `JAXPRS`, `xjax.dask` refuses.
SCOPES = _in("core", "JaxprEqn.source_info")
# Without this, labels cannot be compared between processes.
COORDINATOR = _in("multihost_utils", "distributed.global_state.client")
# The only sign that `jax.export` gives of itself. Without it, a function with dynamic labels cannot
# be lowered with options.
EXPORTING = _in("stages", "Traced.lower._private_parameters")

PRIVATE = (
    *(*TRACES, *PRIMITIVES, *LOWERING, *PARTITIONING, *CHECKS, *JAXPRS, *PRODUCTS),
    *(*TAYLOR, *PRUNING, *SCOPES, *COORDINATOR, *EXPORTING),
)

# Names and options of JAX's primitives. One that is not known here gets the general treatment.
CUSTOM_JVP, ITS_PROGRAM = "custom_jvp_call", "call_jaxpr"
CALLS = frozenset({"closed_call", CUSTOM_JVP, "custom_vjp_call", "jit", "pjit"})
# These too only call their program, once no derivative is to be taken.
PLAIN_CALLS = CALLS | {"checkpoint", "custom_vjp_call_jaxpr", "eval_jaxpr", "remat", "remat2"}
# The options of the elementwise ones. Any other primitive has one that names an axis.
CELLWISE_OPTIONS = frozenset(
    "accuracy copy_semantics new_dtype out_dtype rounding_method sharding weak_type y".split()
)

# Where each module is. JAX is moving names from `jax.core` to `jax.extend.core`.
_HOMES = {
    "core": ["jax.extend.core", "jax.core"],
    "primitives": ["jax.extend.core.primitives"],
    "stages": ["jax.stages"],
    **{x: [f"jax.interpreters.{x}"] for x in ("ad", "batching", "mlir", "partial_eval")},
    **{x: [f"jax.experimental.{x}"] for x in ("custom_partitioning", "jet", "multihost_utils")},
}


def _member(owner: object, name: str) -> object:
    """An attribute; or the declaration of a class's field, or of a function's parameter."""
    if inspect.isfunction(owner):
        return inspect.signature(owner).parameters[name]
    fields = inspect.get_annotations(owner) if isinstance(owner, type) else {}
    return fields[name] if name in fields else getattr(owner, name)


def _located(target: str) -> list[object]:
    """The value of a target, in a list that is empty if the installed JAX lacks it."""
    module, path = target.split(":")
    for home in _HOMES[module]:
        try:
            found: object = importlib.import_module(home)
            return [functools.reduce(_member, path.split("."), found)]
        except (ImportError, AttributeError, KeyError):
            continue
    return []


@functools.cache
def fault_in(*needs: Targets) -> str | None:
    """Which of these lists of names the installed JAX fails, in words, if it fails any."""
    missing = next((x for targets in needs for x in targets if not _located(x)), None)
    return missing and f"JAX {jax.__version__} has no {missing!r}, which xjax needs for it"


def require(feature: str, *needs: Targets) -> None:
    """Refuse a feature unless the installed JAX has these lists of names."""
    if fault := fault_in(*needs):
        raise unsupported(feature, fault, "Upgrade xjax, or install a JAX that it supports.")


class _StandIn:
    """One of JAX's modules, as far as it is declared above."""

    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> object:
        target = f"{self._module}:{name}"
        if not any(each.partition(".")[0] == target for each in PRIVATE):
            raise AttributeError(f"Declare {target!r} in {__name__} first.")
        require("This operation", (target,))
        setattr(self, name, value := _located(target)[0])
        return value


if TYPE_CHECKING:
    from jax import core
    from jax.experimental import custom_partitioning, jet, multihost_utils
    from jax.extend import core as extend
    from jax.extend.core import primitives
    from jax.extend.mlir import ir
    from jax.interpreters import ad, batching, mlir, partial_eval
else:
    core = extend = _StandIn("core")
    ad, batching, mlir, partial_eval = map(_StandIn, "ad batching mlir partial_eval".split())
    custom_partitioning, jet = _StandIn("custom_partitioning"), _StandIn("jet")
    multihost_utils, primitives, ir = _StandIn("multihost_utils"), _StandIn("primitives"), None

__all__ = ["ad", "batching", "core", "custom_partitioning", "extend", "ir", "jet", "mlir"]
__all__ += ["multihost_utils", "partial_eval", "primitives"]


def module_of(function: Callable[..., object]) -> str:
    """The private module that one of JAX's public functions is written in."""
    return inspect.unwrap(function).__globals__["__name__"]
