"""Each public exception and warning is what users meet in its own case."""

import pickle

import jax
import numpy as np
import pytest

import xjax
from tests.samples import series
from xjax import errors


def read_after_the_trace():
    kept = []
    xjax.jit(lambda a: kept.append(a.x), dynamic="x")(series())
    return kept[0].values


def compile_for_many_labels():
    double = xjax.jit(lambda a: a * 2)
    for start in range(9):
        double(series().assign_coords(x=np.arange(3) + start))


@xjax.typing.checked
def of_two_cells(array: xjax.typing.Array[2]):
    return array


RAISING = {
    errors.XjaxError: lambda: xjax.losses.mse(series(), series().rename(x="y")),
    errors.UnsupportedError: lambda: series().interpolate_na("x", method="krogh"),
    errors.DynamicSizeError: lambda: jax.jit(lambda a: a.dropna("x"))(series()),
    errors.LeftJaxError: lambda: xjax.traceable(np.asarray)(series()),
    errors.LeakError: read_after_the_trace,
    errors.FormatError: lambda: xjax.io.from_json('{"xjax": 1}'),
    errors.NotFiniteError: lambda: xjax.debug.check_finite(series() / 0),
    errors.SpecError: lambda: of_two_cells(series().data),
}
WARNING = {
    errors.MismatchWarning: lambda: xjax.losses.mse(
        series().assign_coords(run=1), series().assign_coords(run=2)
    ),
    errors.RecompileWarning: compile_for_many_labels,
}


@pytest.mark.parametrize("kind", RAISING)
def test_an_error_can_be_caught_by_its_public_name(kind):
    with pytest.raises(errors.XjaxError) as caught:
        RAISING[kind]()
    assert caught.type is kind and isinstance(caught.value, ValueError)
    assert b"xjax.errors" in pickle.dumps(caught.value)


@pytest.mark.parametrize("kind", WARNING)
def test_a_warning_can_be_filtered_and_points_to_the_users_line(kind):
    with pytest.warns(errors.XjaxWarning) as given:
        WARNING[kind]()
    assert [(x.category, x.filename) for x in given] == [(kind, __file__)]
    assert issubclass(kind, UserWarning)
