import equinox as eqx
import jax
import numpy as np
import pytest
from mypy import api

import xjax
from tests import manual


def test_the_recipes_run_and_print_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual.run(manual.RECIPES)


def test_mypy_accepts_the_annotated_examples(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(manual.ROOT))
    monkeypatch.chdir(tmp_path)
    page = tmp_path / "page.py"
    page.write_text(manual.code_of(manual.ROOT / "docs" / "validation.md"), "utf-8")
    example = manual.ROOT / "examples" / "validated_request.py"
    report, errors, status = api.run(
        ["--follow-imports=silent", "--check-untyped-defs", str(page), str(example)]
    )
    assert status == 0, report + errors


TYPED = """
import jax, xarray as xr, xjax

def scale(field: xr.DataArray, factor: float) -> xr.DataArray:
    return field * factor

class Model:
    @xjax.jit(static_argnums=0)
    def apply(self, field: xr.DataArray) -> xr.DataArray:
        return field

field = xr.DataArray([1.0], dims="x")
results: list[xr.DataArray] = [
    xjax.jit(scale, dynamic="x")(field, 2),
    Model().apply(field),
    xjax.vmap(scale, "x")(field, factor=2),
    xjax.value_and_grad(scale)(field, 2)[0],
    xjax.to_jax(field),
    xjax.callback(abs, field, like=field),
    xjax.callback(scale, field, 2),
    xjax.traceable(scale)(field, 2),
]
xjax.jit(scale)("text", 2)  # wrong
xjax.jit(scale, static_argnms=0)  # wrong
xjax.jit(dynamic="x")(scale)(field)  # wrong
xjax.grad(scale)(field, "text")  # wrong
xjax.traceable(scale)(field, "text")  # wrong
xjax.vmap(scale, "x")(field, fctor=2)  # wrong
dataset: xr.Dataset = xjax.jit(scale)(field, 2)  # wrong
other: xr.Dataset = xjax.to_jax(field)  # wrong
"""


def test_transforms_keep_the_functions_types(tmp_path, monkeypatch):
    monkeypatch.setenv("MYPYPATH", str(manual.ROOT))
    monkeypatch.chdir(tmp_path)
    report = api.run(["--follow-imports=silent", "-c", TYPED])[0]
    reported = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    assert reported == {i + 1 for i, x in enumerate(TYPED.split("\n")) if x.endswith("# wrong")}, (
        report
    )


def test_the_advice_for_an_equinox_model_is_the_recipe():
    model = eqx.nn.MLP(1, 1, 2, 1, key=jax.random.key(0))
    with pytest.raises(TypeError, match=r"eqx.partition\(model, eqx.is_array\)"):
        xjax.jit(lambda model, x: model(x))(model, np.ones(1))
