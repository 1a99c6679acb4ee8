"""A name that JAX removes costs xjax one feature, with a refusal that says why."""

import json
import subprocess
import sys

import pytest

from xjax._jax import internals


def test_the_installed_jax_has_each_declared_name():
    assert [x for x in internals.PRIVATE if internals.fault_in((x,))] == []


@pytest.mark.parametrize(
    "target", ["ad:Nothing", "mlir:ModuleContext.nothing", "stages:Traced.lower.nothing"]
)
def test_a_missing_name_field_or_parameter_is_found(target):
    assert target in internals.fault_in((target,))


def test_a_name_must_be_declared():
    with pytest.raises(AttributeError, match="Declare 'ad:deflinear'"):
        internals.ad.deflinear  # noqa: B018


def rarely(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("target", "refused"),
    [
        ("batching:primitive_batchers", {"grad", "check"}),
        rarely("core:Primitive", {"grad", "check"}),
        rarely("core:get_opaque_trace_state", set()),
        rarely("mlir:ShardingContext", {"check"}),
        rarely("core:jaxpr_as_fun", {"grad"}),
        rarely("core:Literal", {"grad"}),
        rarely("primitives:mul_p", {"grad"}),
        rarely("jet:jet_rules", set()),
    ],
)
def test_without_a_name_the_rest_still_works(target, refused):
    command = [sys.executable, "-m", "tests.boundary.damaged_jax", target]
    outcomes = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert {name for name, outcome in outcomes.items() if outcome != "right"} == refused
    assert all(f"has no '{target}" in outcomes[name] for name in refused)
