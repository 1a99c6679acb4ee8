import os
import sys

# Set before JAX starts: eight devices to shard over, and quick compiles of tiny programs.
os.environ["XLA_FLAGS"] = (
    os.environ.get("XLA_FLAGS", "")
    + " --xla_force_host_platform_device_count=8 --xla_backend_optimization_level=0"
)

import hypothesis
import jax
import pytest

import xjax  # noqa: F401

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems():
    # Without Flax, Haiku 0.0.13 leaves a module that raises when Hypothesis looks at it.
    for name, module in list(sys.modules.items()):
        if type(module).__module__ == "haiku._src.no_flax":
            del sys.modules[name]


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)
