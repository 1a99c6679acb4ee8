"""The rules of the code's layout, which CONTRIBUTING.md describes."""

import ast
import re
from pathlib import Path

import pytest

import xjax
from xjax._xarray.internals import PRIVATE

ROOT = Path(xjax.__file__).parent
SOURCES = sorted(ROOT.rglob("*.py"))
# A part may import itself and the layers before its own.
LAYERS = [
    ["_base"],
    ["_jax"],
    ["_mesh"],
    ["_kernels", "_xarray"],
    ["_boundary"],
    ["_dynamic"],
    ["_routing", "_transforms", "_formats"],
    ["_traceable", "_geo", "_specs", "_finite", "_sharding"],
    ["_losses", "_fitting"],
    ["_packing"],
    ["_checkpoints", "_serving", "_dask", "_zarr", "_setup"],
    ["tree", "weights", "losses", "random", "debug", "errors", "typing", "io", "testing"],
    ["haiku", "nnx", "orbax", "dask", "compat"],
    ["__init__"],
]
RANKS = {part: rank for rank, layer in enumerate(LAYERS) for part in layer}


def part_of(source):
    return source.relative_to(ROOT).parts[0].removesuffix(".py")


def nodes_of(source):
    return ast.walk(ast.parse(source.read_text("utf-8")))


def imports_of(source):
    for node in nodes_of(source):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("part", RANKS)
def test_imports_run_one_way(part):
    names = [name for x in SOURCES if part_of(x) == part for name in imports_of(x)]
    used = {name.split(".")[1] for name in names if name.startswith("xjax.")} - {part}
    assert [each for each in used if RANKS[each] >= RANKS[part]] == []
    assert not any(name.startswith("jax._src") for name in names)
    assert part != "_kernels" or not any(name.startswith("xarray") for name in names)


def test_every_part_has_a_layer():
    assert set(map(part_of, SOURCES)) == set(RANKS)


@pytest.mark.parametrize(
    ("room", "later"),
    [
        ("_kernels/framework", r"xjax\._kernels\.(?!framework|floats)"),
        ("_routing/numpy_api", r"xjax\._routing\.(ops|dynamic|duck|table)"),
        ("_routing/ops", r"xjax\._routing\.(dynamic|table)"),
        ("_losses/pairing.py", r"xjax\._losses"),
        ("_losses/weighting.py", r"xjax\._losses\.aggregation"),
    ],
)
def test_imports_run_one_way_inside_a_part(room, later):
    sources = [x for x in SOURCES if x.is_relative_to(ROOT / room)]
    assert sources and [n for x in sources for n in imports_of(x) if re.match(later, n)] == []


def test_traceable_is_sealed():
    def having(pattern, sources):
        return [x.name for x in sources if re.search(pattern, x.read_text("utf-8"))]

    inside = [x for x in SOURCES if part_of(x) == "_traceable"]
    outside = [x for x in SOURCES if x not in inside]
    assert having(r"xjax\._traceable|\bcurrent_call\b", outside) == ["__init__.py", "model.py"]
    # `curvefit` is a user of the public function, and of nothing behind it.
    model = (ROOT / "_fitting" / "model.py").read_text("utf-8")
    assert re.findall(r"xjax\._traceable.*", model) == ["xjax._traceable.call import traceable"]
    assert having(r"_getframe|currentframe|f_lasti|co_name", inside) == ["callers.py"]


def test_the_map_in_contributing_has_these_layers():
    text = (Path(__file__).parents[1] / "CONTRIBUTING.md").read_text("utf-8")
    rows = re.findall(r"(?m)^\| (`.*?) \|", text[text.index("## A map") : text.index("### ")])
    assert [re.findall(r"`(\w+)/?`", row) for row in rows] == LAYERS[:-1]


def test_modules_import_in_no_circle():
    modules = {".".join(x.relative_to(ROOT.parent).with_suffix("").parts): x for x in SOURCES}
    needs = {
        module: {
            m
            for name in imports_of(source)
            for m in (name, name.rpartition(".")[0])
            if m in modules
        }
        for module, source in modules.items()
    }
    while leaves := {module for module, needed in needs.items() if not needed}:
        needs = {
            module: needed - leaves for module, needed in needs.items() if module not in leaves
        }
    assert needs == {}


def test_only_one_package_knows_xarrays_insides():
    # NamedTuples have a `_replace` of their own.
    private = set(re.findall(r"[.:](_[a-z]\w*)", " ".join(PRIVATE))) - {"_replace"}
    for source in (x for x in SOURCES if part_of(x) != "_xarray"):
        assert not [x for x in imports_of(source) if re.match(r"xarray\.(?!indexes\.)\w+\.", x)], (
            source
        )
        reached = [
            node.attr
            for node in nodes_of(source)
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
        ]
        assert private.isdisjoint(reached), source


def test_only_one_package_knows_jaxs_insides():
    unstable = r"jax\.(interpreters|extend|experimental|core)\b"
    documented = {"jax.core", "jax.core.Tracer", "jax.experimental.multihost_utils"}
    for source in (x for x in SOURCES if part_of(x) != "_jax"):
        reached = [ast.unparse(x) for x in nodes_of(source) if isinstance(x, ast.Attribute)]
        used = {x for x in (*reached, *imports_of(source)) if re.match(unstable, x)}
        assert used <= documented, source


def recursions_over_containers(source):
    for function in (x for x in nodes_of(source) if isinstance(x, ast.FunctionDef)):
        inside = [node for statement in function.body for node in ast.walk(statement)]
        tests = [ast.unparse(x) for x in inside if isinstance(x, ast.Call | ast.Compare)]
        recurs = any(re.match(rf"{function.name}\(|map\({function.name},", x) for x in tests)
        container = r"(isinstance\(|type\(\w+\) (is|in) ).*\b(list|tuple|dict|Mapping)\b"
        if recurs and any(re.match(container, text) for text in tests):
            yield function.name


def test_only_the_boundary_walks_over_arguments():
    found = {
        f"{part_of(source)}: {name}"
        for source in SOURCES
        for name in recursions_over_containers(source)
    }
    assert "_boundary: content_of" in found
    # These go over other things: a stored document, a type hint, and the options of a jaxpr's step.
    others = {x for x in found if not x.startswith(("_boundary", "_formats", "_specs"))}
    assert others == {"_kernels: _rewritten"}
