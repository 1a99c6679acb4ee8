"""Each function in docs/libraries.md fares as that page says. `nox -s libraries` runs this."""

import collections
import functools
import inspect
import os
import re

import jax
import pytest

import xjax
from tests import manual
from tests.libraries.cases import CASES, INPUTS
from tests.samples import assert_same, message_of

pytestmark = [pytest.mark.usefixtures("x64"), pytest.mark.filterwarnings("ignore")]

AS_IT_IS, TRACEABLE, CALLBACK = "works as it is", "works with `traceable`", "needs `callback`"
LISTED = [
    (f"{library.strip('`')}.{function}", status, reason)
    for library, functions, status, reason in manual.table_rows("libraries.md", "The score")
    for function in re.findall("`(.*?)`", functions)
]
# SciPy fits a spline in several dims by iteration, so its own answer is only this close.
LOOSER = {"xarray-regrid.cubic": 1e-4}


def listed_as(wanted):
    return [name for name, status, _ in LISTED if status == wanted]


def inputs_of(name):
    return [INPUTS[each].copy() for each in inspect.signature(CASES[name]).parameters]


def assert_agrees(name, wrap):
    rtol = LOOSER.get(name, 1e-6)
    xjax.testing.assert_traceable(wrap(CASES[name]), *inputs_of(name), rtol=rtol)


def refusal_of(name, f):
    """The message of the error that `f` must raise, which must name a line of a library."""
    with pytest.raises(Exception) as error:
        f(*xjax.to_jax(inputs_of(name)))
    assert re.search(r"cannot be traced: \S*site-packages\S*\.py:\d+", message_of(error))
    return message_of(error)


def test_scipy_dispatches_on_the_type_of_an_array():
    assert os.environ.get("SCIPY_ARRAY_API") == "1"


def test_the_page_lists_each_case_once_and_counts_them():
    assert sorted(name for name, _, _ in LISTED) == sorted(CASES)
    counts = collections.Counter(status for _, status, _ in LISTED)
    assert counts.keys() == {AS_IT_IS, TRACEABLE, CALLBACK}
    assert all(reason for _, status, reason in LISTED if status != AS_IT_IS)
    score = f"{counts[AS_IT_IS] + counts[TRACEABLE]} of {len(CASES)} "
    assert score in (manual.ROOT / "docs" / "libraries.md").read_text("utf-8")
    assert score in (manual.ROOT / "README.md").read_text("utf-8")


@pytest.mark.parametrize("name", listed_as(AS_IT_IS))
def test_it_works_as_it_is_and_traceable_does_no_harm(name):
    assert_agrees(name, lambda f: f)
    assert_agrees(name, xjax.traceable)


@pytest.mark.parametrize("name", listed_as(TRACEABLE))
def test_it_works_with_traceable_as_its_error_suggests(name):
    assert "xjax.traceable(f)" in refusal_of(name, xjax.jit(CASES[name]))
    assert_agrees(name, xjax.traceable)


@pytest.mark.parametrize("name", listed_as(CALLBACK))
def test_it_needs_callback_for_the_reason_given(name):
    message = refusal_of(name, jax.jit(xjax.traceable(CASES[name])))
    (reason,) = (reason for each, _, reason in LISTED if each == name)
    assert ("It branches on traced values" in message) == ("`if`" in reason)
    assert "xjax.callback(f, obj)" in message

    want = CASES[name](*inputs_of(name))
    got = jax.jit(functools.partial(xjax.callback, CASES[name]))(*inputs_of(name))
    assert_same(got, want, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("name", listed_as(CALLBACK))
def test_what_needs_callback_is_eagerly_right_or_refused(name):
    try:
        got = xjax.traceable(CASES[name])(*xjax.to_jax(inputs_of(name)))
    except Exception as error:
        assert "xjax.callback(f, obj)" in message_of(pytest.ExceptionInfo.from_exception(error))
    else:
        assert_same(got, CASES[name](*inputs_of(name)), rtol=1e-6, atol=1e-9)
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(got))
