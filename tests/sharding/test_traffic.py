"""What operations along a cut dim send between devices, read from the compiled programs.

`python -m tests.sharding.test_traffic 64` checks the manual's formulas on 64 simulated devices.
"""

import math
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.manual import ROOT, table_rows
from tests.sharding.meshes import needs_typed_meshes, on_mesh

pytestmark = needs_typed_meshes

SIZE, COLUMNS = 2560, 64
FIELD = xr.DataArray(
    np.zeros((SIZE, COLUMNS), "float32"), {"time": np.arange(SIZE), "x": np.arange(COLUMNS)}
).assign_coords(month=("time", np.arange(SIZE) // 30 % 12))
COLLECTIVE = re.compile(
    r"= (\(.*?\)|\S+) (?:all-gather|all-reduce|all-to-all|collective-permute|reduce-scatter)\("
)
# Each row of the manual has an operation, and the most rows of the data that a device receives.
ROWS = [(x[1].strip("`"), x[2].strip("`")) for x in table_rows("sharding.md", "What travels")]


def received(f, data):
    """How many rows of `FIELD` the collectives deliver to one device; and the result's sharding."""
    compiled = jax.jit(f).lower(data).compile()
    total = 0
    for shapes in COLLECTIVE.findall(compiled.as_text()):
        for bits, dims in re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shapes):
            total += math.prod(map(int, re.findall(r"\d+", dims))) * int(bits or 8) / 32
    return total / COLUMNS, jax.tree.leaves(compiled.output_shardings)[0]


def gradient(f):
    return jax.grad(lambda a: (jnp.nan_to_num(f(a).data) ** 2).sum())


def check(source, formula, kind, count, with_gradient=True):
    def f(a):
        return eval(source, {"a": a, "np": np, "xr": xr, "n": SIZE})

    most = eval(formula, {"n": SIZE, "D": count, "log2": math.log2})
    with on_mesh(kind, m=count) as mesh:
        data = xjax.shard(FIELD, mesh, {"time": "m"})
        rows, sharding = received(f, data)
        assert most / 2 <= rows <= most, f"{source} receives {rows} rows on {count} devices"
        assert not sharding.is_fully_replicated or f(FIELD).size <= FIELD.size / count
        if with_gradient:
            rows, sharding = received(gradient(f), data)
            assert rows <= 3 * most, f"the gradient of {source} receives {rows} rows on {count}"
            assert sharding.is_equivalent_to(data.data.sharding, 2), source


@pytest.mark.parametrize(("source", "formula"), ROWS)
def test_an_operation_receives_what_the_manual_says(source, formula):
    check(source, formula, "automatic", 8, with_gradient=False)


@pytest.mark.long
@pytest.mark.parametrize("count", [8, 64])
def test_so_does_its_gradient_on_both_kinds_of_axes_and_on_many_devices(count):
    flags = f"--xla_force_host_platform_device_count={count} --xla_backend_optimization_level=0"
    command = [sys.executable, "-m", "tests.sharding.test_traffic", str(count)]
    subprocess.run(command, env=os.environ | {"XLA_FLAGS": flags}, cwd=ROOT, check=True)


def test_nothing_travels_along_a_dim_that_is_not_cut():
    def f(a):
        return a.rolling(x=3).mean().cumsum("x").isel(x=[5, 1, 2]).median("x")

    with on_mesh("automatic", m=8) as mesh:
        assert received(gradient(f), xjax.shard(FIELD, mesh, {"time": "m"}))[0] == 0


@pytest.mark.parametrize("how", ["one device", "another dim", "shard_map"])
def test_each_cpu_gets_its_own_form_of_a_kernel(how):
    def f(a):
        return a.ffill("time")

    with on_mesh("automatic", m=1 if how == "one device" else 2) as mesh:
        run = xjax.shard_map(f, mesh, {"x": "m"}) if how == "shard_map" else f
        text = jax.jit(run).lower(xjax.shard(FIELD, mesh, {"x": "m"})).compile().as_text()
    # Only the CPU's form has a loop.
    assert " while(" in text


def test_a_gradient_that_does_not_depend_on_its_input_is_sharded_as_that_is():
    with on_mesh("automatic", m=8) as mesh:
        data = xjax.shard(FIELD, mesh, {"time": "m"})
    slope = xjax.jit(xjax.grad(lambda a: a.isel(time=3).sum(skipna=False)))(data)
    assert slope.data.sharding.is_equivalent_to(data.data.sharding, 2)
    np.testing.assert_array_equal(slope, (FIELD.time == 3).broadcast_like(FIELD))


def test_a_sharded_program_can_be_exported():
    def f(a):
        return a.cumsum("time")

    with on_mesh("automatic", m=2) as mesh:
        data = xjax.shard(FIELD[:8] + 1, mesh, {"time": "m"})
    np.testing.assert_array_equal(jax.export.export(jax.jit(f))(data).call(data), f(FIELD[:8] + 1))


CACHED = """
import jax, numpy as np, xarray as xr, xjax
hits = []
jax.monitoring.register_event_listener(lambda name, **_: hits.append(name.endswith("cache_hits")))
a = xjax.shard(xr.DataArray(np.ones(8), dims="x"), jax.sharding.Mesh(jax.devices()[:2], "m"), {"x": "m"})
for window in 2, 3, 2:
    hits.clear()
    print(jax.jit(lambda a: a.rolling(x=window).sum())(a).values[-1], any(hits))
"""  # noqa: E501


@pytest.mark.thorough
def test_the_cache_on_disk_can_hold_sharded_programs_and_tells_kernels_apart(tmp_path):
    settings = {
        "JAX_COMPILATION_CACHE_DIR": str(tmp_path),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        "JAX_REMOVE_CUSTOM_PARTITIONING_PTR_FROM_CACHE_KEY": "1",
    }
    printed = subprocess.check_output([sys.executable, "-c", CACHED], env=os.environ | settings)
    assert printed.decode().splitlines() == ["2.0 False", "3.0 False", "2.0 True"]


if __name__ == "__main__":
    for row in ROWS:
        for kind in "automatic", "explicit":
            check(*row, kind, int(sys.argv[1]))
