import importlib.util
import inspect

import pytest
import xarray as xr

from tests.routing.expressions import EVERYDAY, FURTHER
from tests.samples import weather
from xjax.testing import assert_traceable

# What NumPy-backed xarray needs in order to give an answer at all.
NEEDED_FOR_THE_ANSWER = {
    "rank": "bottleneck",
    "ffill": "bottleneck",
    "bfill": "bottleneck",
    "interpolate_na_time": "bottleneck",
    "rolling_exp": "numbagg",
}
# Dates are fitted as nanoseconds since 1970, and float32 loses digits in evaluating that line.
TOLERANCES = {"detrend_over_dates": 1e-3}


def check(name, expression):
    for prefix, module in NEEDED_FOR_THE_ANSWER.items():
        if name.startswith(prefix) and importlib.util.find_spec(module) is None:
            pytest.skip(f"the NumPy answer needs {module}")
    if name == "cumulative" and not hasattr(xr.DataArray, "cumulative"):
        pytest.skip("this xarray has no cumulative")
    if name == "cov_weighted" and "weights" not in inspect.signature(xr.cov).parameters:
        pytest.skip("this xarray's cov takes no weights")
    # The accelerators disagree with xarray's own code in corners, and xjax follows the latter.
    accelerated = name.startswith(tuple(NEEDED_FOR_THE_ANSWER))
    with xr.set_options(use_flox=False, use_bottleneck=accelerated, use_numbagg=False):
        assert_traceable(expression, weather(), rtol=TOLERANCES.get(name))


pytestmark = pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "error:Explicitly requested dtype"
)


@pytest.mark.parametrize("name", EVERYDAY)
@pytest.mark.sampled
def test_everyday_expression_matches_numpy(name):
    check(name, EVERYDAY[name])


@pytest.mark.long
@pytest.mark.parametrize("name", FURTHER)
def test_further_expression_matches_numpy(name):
    check(name, FURTHER[name])
