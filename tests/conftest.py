import collections
import gc
import importlib.metadata
import os
import sys

# The tests spend half their time compiling tiny programs, so XLA optimises less unless this is set.
IS_OPTIMISED = bool(os.environ.get("XJAX_TESTS_OPTIMISED"))
_flags = ["--xla_force_host_platform_device_count=8"]
if not IS_OPTIMISED:
    _flags.append("--xla_backend_optimization_level=0")
    # Only these releases have the choice, and their older emitters compile twice as fast.
    if importlib.metadata.version("jaxlib").startswith(("0.8.", "0.9.", "0.10.")):
        _flags.append("--xla_cpu_use_fusion_emitters=false")
USERS_FLAGS = os.environ.get("XLA_FLAGS", "")
os.environ["XLA_FLAGS"] = " ".join([USERS_FLAGS, *_flags]).strip()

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


def pytest_addoption(parser):
    parser.addoption(
        "--third",
        choices=["1", "2", "3", "all"],
        help="which cases of each sampled test to run (default: 1, or all if paths are given)",
    )


def keep_a_third(config, items):
    default = "all" if config.args_source is pytest.Config.ArgsSource.ARGS else "1"
    if (third := config.getoption("third") or default) == "all":
        return
    cases = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled"):
            cases[item.nodeid.partition("[")[0]].append(item)
    others = {x for each in cases.values() for i, x in enumerate(each) if i % 3 + 1 != int(third)}
    config.hook.pytest_deselected(items=list(others))
    items[:] = [item for item in items if item not in others]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    keep_a_third(config, items)
    # Without Flax, Haiku 0.0.13 leaves a module that raises when Hypothesis looks at it.
    for name, module in list(sys.modules.items()):
        if type(module).__module__ == "haiku._src.no_flax":
            del sys.modules[name]


# JAX keeps each program that it has compiled, at about a megabyte each.
MOST_PROGRAMS_KEPT = 500
_programs = []
jax.monitoring.register_event_duration_secs_listener(
    lambda name, _, **__: _programs.append(name) if "backend_compile" in name else None
)


@pytest.fixture(autouse=True)
def bounded_memory():
    if len(_programs) > MOST_PROGRAMS_KEPT:
        _programs.clear()
        jax.clear_caches()
        gc.unfreeze()
        gc.collect()
    # The collector, which JAX's search for leaks runs, then looks only at this test's objects.
    gc.freeze()


@pytest.fixture
def x64():
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", False)
