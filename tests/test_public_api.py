"""Released names and signatures are permanent: the pinned list may only gain lines."""

import importlib.util
import inspect
import re
from pathlib import Path

import pytest

import xjax

MODULES = [
    "",
    ".errors",
    ".tree",
    ".weights",
    ".losses",
    ".random",
    ".debug",
    ".orbax",
    ".dask",
    ".haiku",
    ".nnx",
    ".typing",
    ".io",
    ".testing",
    ".compat",
    ".compat.core",
    ".compat.pytree",
    ".compat.jax_transforms",
]
PINNED = Path(__file__).with_name("fixtures") / "public_api.txt"


def described(value):
    is_ours = getattr(value, "__module__", "").startswith("xjax")
    if not (
        is_ours and (inspect.isfunction(value) or value in (xjax.losses.Loss, xjax.typing.Options))
    ):
        return ""
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(value).parameters.values()]
    return str(inspect.Signature(bare))


# These exist only beside their libraries, which some cells of the matrix lack.
NEEDS = {"xjax.orbax": "orbax", "xjax.nnx.Optimizer": "flax"}
ABSENT = tuple(name for name, package in NEEDS.items() if not importlib.util.find_spec(package))


def public_values():
    for module in (
        importlib.import_module("xjax" + x) for x in MODULES if "xjax" + x not in ABSENT
    ):
        names = (
            name for name in sorted(module.__all__) if f"{module.__name__}.{name}" not in ABSENT
        )
        yield from ((f"{module.__name__}.{name}", getattr(module, name)) for name in names)


def public_api():
    return (name + described(value) for name, value in public_values())


def test_every_public_name_and_signature_is_pinned():
    assert set(public_api()) - set(PINNED.read_text("utf-8").splitlines()) == set()


def test_every_pinned_signature_still_holds_or_has_gained_keyword_options():
    current = {line.partition("(")[0]: line for line in public_api()}
    for line in (x for x in PINNED.read_text("utf-8").splitlines() if not x.startswith(ABSENT)):
        gained = r"(, )?(\*, )?(\w+=[^,]+(, )?)*\)" if line.endswith(")") else ""
        # An argument that was required may have gained a default.
        pinned = re.sub(r"(?<=[( ])(\w+)(?=,|$)", r"\1(=[^,]+)?", re.escape(line.removesuffix(")")))
        assert re.fullmatch(pinned + gained, current[line.partition("(")[0]])


def public_functions():
    values = (x for name, x in public_values() if not re.match(r"xjax\.compat\.\w+\.", name))
    return list(filter(inspect.isfunction, values))


@pytest.mark.parametrize(
    "function", public_functions(), ids=lambda f: f"{f.__module__}.{f.__name__}"
)
def test_a_public_function_documents_its_arguments_and_result_with_an_example(function):
    layout = r"(?s)(?:Args:\n(.*))?\nReturns:\n.*\nExamples:\n +>>> "
    found = re.search(layout, inspect.getdoc(function))
    assert re.findall(r"(?m)^    \**(\w+): ", found[1] or "") == list(
        inspect.signature(function).parameters
    )
