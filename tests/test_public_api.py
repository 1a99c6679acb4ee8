"""Released names and signatures are permanent: the pinned list may only gain lines."""

import importlib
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


def public_api():
    for module in (importlib.import_module("xjax" + name) for name in MODULES):
        for name in sorted(module.__all__):
            yield f"{module.__name__}.{name}{described(getattr(module, name))}"


def test_every_public_name_and_signature_is_pinned():
    assert set(public_api()) - set(PINNED.read_text("utf-8").splitlines()) == set()


def test_every_pinned_signature_still_holds_or_has_gained_keyword_options():
    current = {line.partition("(")[0]: line for line in public_api()}
    for line in PINNED.read_text("utf-8").splitlines():
        gained = r"(, )?(\*, )?(\w+=[^,]+(, )?)*\)" if line.endswith(")") else ""
        # An argument that was required may have gained a default.
        pinned = re.sub(r"(?<=[( ])(\w+)(?=,|$)", r"\1(=[^,]+)?", re.escape(line.removesuffix(")")))
        assert re.fullmatch(pinned + gained, current[line.partition("(")[0]])


def public_functions():
    modules = (importlib.import_module("xjax" + x) for x in MODULES if not x.startswith(".compat."))
    values = (getattr(module, name) for module in modules for name in module.__all__)
    return list(filter(inspect.isfunction, values))


@pytest.mark.parametrize(
    "function", public_functions(), ids=lambda f: f"{f.__module__}.{f.__name__}"
)
def test_a_public_function_documents_its_arguments_and_result_with_an_example(function):
    found = re.search(r"(?s)Args:\n(.*)\nReturns:\n.*\nExamples:\n +>>> ", inspect.getdoc(function))
    assert re.findall(r"(?m)^    \**(\w+): ", found[1]) == list(
        inspect.signature(function).parameters
    )
