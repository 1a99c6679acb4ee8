"""If xarray drops or changes a private name, what needs it refuses, and the rest still works."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.routing import damaged_xarray
from tests.routing.test_table import ALL_ROWS
from tests.samples import run_python
from xjax._xarray.internals import PRIVATE, locate


def test_every_private_function_and_target_of_a_row_has_a_trial():
    targets = {target for row in ALL_ROWS for target in row.targets if target in PRIVATE}
    functions = {target for target, parameters in PRIVATE.items() if parameters is not None}
    assert (targets | functions) - damaged_xarray.NEEDED_BY.keys() == set()


@pytest.mark.long
@pytest.mark.skipif(not hasattr(os, "fork"), reason="each trial is a fork")
@pytest.mark.parametrize(
    ("how", "words"), [("removed", "has no"), ("changed", "changed the parameters of")]
)
def test_what_needs_a_damaged_target_refuses(how, words):
    command = [sys.executable, "-m", damaged_xarray.__name__, how]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    outcomes = dict(map(json.loads, done.stdout.splitlines()))
    trials = [x for x in damaged_xarray.NEEDED_BY if locate(x) and (PRIVATE[x] or how == "removed")]

    def expected(target):
        is_cosmetic = damaged_xarray.NEEDED_BY[target].startswith("repr")
        return "works" if is_cosmetic else f"{words} {target!r}"

    assert {x: outcomes[x] for x in trials if expected(x) not in outcomes[x]} == {}


def test_with_another_layout_of_objects_numpy_data_is_left_alone():
    printed = run_python("""
        import warnings, xarray as xr
        sel, host = xr.DataArray.sel, xr.DataArray([1.0], {"x": [0]})
        from tests.routing.damaged_xarray import damage
        damage((xr.Dataset, "_coord_names", None), "removed")
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            import xjax
        print(xr.DataArray.sel is sel, "has no 'Dataset._coord_names'" in str(caught[0].message))
    """)
    assert printed == "True True\n"
