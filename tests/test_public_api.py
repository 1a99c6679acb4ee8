"""Released names and signatures are permanent: the pinned list may only gain lines."""

import importlib
import inspect
import re
from pathlib import Path

import xjax

MODULES = [
    "",
    ".tree",
    ".weights",
    ".losses",
    ".haiku",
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
        assert re.fullmatch(
            re.escape(line.removesuffix(")")) + gained, current[line.partition("(")[0]]
        )


def test_the_layers_import_one_way():
    forbidden = {
        "_kernels": r"xarray|xjax\.(?!_kernels)",
        "_pytree": r"xjax\.(_routing|_transforms|_formats)",
        "_routing": r"xjax\.(_transforms|_formats)",
        "_transforms": r"xjax\._routing|xarray\.core",
        "": r"jax\._src",
    }
    for folder, names in forbidden.items():
        for source in (Path(xjax.__file__).parent / folder).rglob("*.py"):
            assert not re.search(rf"(?m)^\s*(from|import) ({names})", source.read_text("utf-8")), (
                source
            )
