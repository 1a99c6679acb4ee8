"""Random programs of views, copies and writes. Each array reads as on NumPy, or is refused."""

import random

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.routing.expressions import EVERYDAY, FURTHER
from tests.samples import weather

# Each keeps two axes and some cells, so that any step can follow any other.
RAW = [
    *("{}[::-1]", "{}[:, ::2]", "{}[-1:]", "{}[0][None]", "{}.T", "np.flip({})", "{}[...]"),
    *("{}.reshape(1, -1)", "{}.ravel()[:, None]", "{}.real", "np.split({}, 1)[0]", "{}[[0]]"),
    *("{}.copy()", "{} + 0", "{}.astype('f4')", "{}.astype('f4', copy=False)", "{}.clip(0)"),
    *("np.atleast_2d({})", "np.concatenate([{}])", "np.roll({}, 0)", "np.rot90({})"),
]
LABELLED = [
    *("{}[::-1]", "{}.isel(y=slice(1))", "{}.transpose()", "{}.copy()", "{}.copy(deep=False)"),
    *("{}.rename('n')", "{}.astype('f4')", "{} * 1", "{}.isel(x=[0])", "{}.shift(x=0)", "+{}"),
    *("{}.expand_dims('z').squeeze('z')", "{}.to_dataset(name='v').v", "{}.fillna(0)", "{}.real"),
    *("{0}.broadcast_like({0})", "xr.align({0}, {0}, copy=False)[0]"),
    "{}.coarsen(x=1).construct(x=('x', 'w'))[..., 0]",
    "{}.stack(z=['x', 'y']).unstack().drop_vars(['x', 'y'])",
]  # fmt: skip
WRITES = ["{}[0] = {n}", "{}[-1, -1] = {n}", "{} += {n}", "{}[:, [0]] *= 2"]


def draw(rng):
    kinds, lines = {"v0": "labelled"}, []
    for step in range(1, 9):
        source, name, roll = rng.choice(list(kinds)), f"v{step}", rng.random()
        if roll < 0.35:
            lines.append(rng.choice(WRITES).format(source, n=100 * step))
            continue
        kind = kinds[source]
        if roll < 0.55:
            expression = "{}.values" if kind == "labelled" else "xr.DataArray({}, dims=['x', 'y'])"
            kind = "raw" if kind == "labelled" else "labelled"
        else:
            expression = rng.choice(LABELLED if kind == "labelled" else RAW)
        kinds[name] = kind
        lines.append(f"{name} = {expression.format(source)}")
    return "\n".join(lines), list(kinds)


def read_all(start, program, names):
    scope, results = {"np": np, "xr": xr, "v0": start}, []
    exec(program, scope)
    for name in names:
        try:
            results.append(getattr(scope[name], "values", scope[name]) * 1)
        except ValueError as error:
            assert "may share its memory" in str(error)
            results.append(None)
    return results


def outcomes(seed, transform):
    """For each array of one program, whether it was read."""
    program, names = draw(random.Random(seed))
    start = xr.DataArray(np.arange(1, 7, dtype="f4").reshape(2, 3), dims=["x", "y"])
    try:
        want = read_all(start.copy(), program, names)
    except ValueError as error:
        assert "read-only" in str(error) or "is a view" in str(error)
        return []
    try:
        got = transform(xjax.traceable(lambda a: read_all(a, program, names)))(xjax.to_jax(start))
    except ValueError as error:
        assert "may share its memory" in str(error), program
        return [False]
    for name, mine, theirs in zip(names, got, want, strict=True):
        assert mine is None or np.array_equal(mine, theirs), f"{name} in\n{program}"
    return [each is not None for each in got]


@pytest.mark.parametrize(("transform", "count"), [(lambda f: f, 120), (jax.jit, 30)])
def test_no_write_is_silently_lost_or_shown(transform, count):
    were_read = [each for seed in range(count) for each in outcomes(seed, transform)]
    assert 0.5 < np.mean(were_read) < 1


def shared_variables(expression):
    """The variables of the input whose memory the result has on NumPy data."""
    data = weather()
    try:
        held = jax.tree.leaves(expression(data))
    except (ImportError, AttributeError, TypeError, RuntimeError):  # not in this environment
        return []
    return [k for k in data if any(np.shares_memory(data[k].values, each) for each in held)]


@pytest.fixture
def no_accelerators():
    with xr.set_options(use_bottleneck=False, use_flox=False, use_numbagg=False):
        yield


@pytest.mark.thorough
@pytest.mark.usefixtures("no_accelerators")
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_each_of_xarrays_views_sees_a_write_or_is_refused():
    def write_later(data, expression, name):
        result = expression(data)
        data[name].values[...] = 7
        return result

    refused = 0
    for title, expression in (EVERYDAY | FURTHER).items():
        if title.startswith("rolling_exp"):  # numbagg takes long to compile, and gives no views
            continue
        for name in shared_variables(expression)[:1]:
            try:
                got = xjax.traceable(write_later)(xjax.to_jax(weather()), expression, name)
            except ValueError as error:
                assert "may share its memory" in str(error), title
                refused += 1
                continue
            want = write_later(weather(), expression, name)
            for pair in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
                np.testing.assert_allclose(*pair, rtol=1e-4, err_msg=title)
    assert refused > 10
