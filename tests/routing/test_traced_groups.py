"""Groups of traced values with fixed edges or labels, against xarray's own code on NumPy."""

import jax
import numpy as np
import pytest
import xarray as xr

import xjax
from tests.samples import assert_same, line

VALUES = np.random.default_rng(0).random((3, 4, 5)).astype("float32")
VALUES[0, 0] = [0, 0.1, 0.5, np.nan, 1]
FIELD = xr.DataArray(VALUES, {"x": [1, 2, 3], "z": range(5)}, ("x", "y", "z"), "t", {"units": "K"})
# float32 rounds 0.1 up, so that value is not on the edge. The last bin is empty.
EDGES = [0, 0.1, 0.5, 1, 2]


def binned(a, **options):
    return a.groupby_bins(a.isel(z=1, drop=True).rename("key"), EDGES, **options)


CASES = {
    **{
        name: lambda a, name=name: getattr(binned(a), name)()
        for name in "count sum prod mean std min max median".split()
    },
    "histogram": lambda a: a.groupby_bins(a, EDGES).count(),
    "closed_left": lambda a: a.groupby_bins(a, EDGES, right=False, labels=list("abcd")).sum(),
    "lowest": lambda a: a.groupby_bins(a, [0, 0.5, np.inf], include_lowest=True).count(),
    "keeping_nan": lambda a: binned(a).max(skipna=False),
    "all_dims": lambda a: binned(a).var(..., ddof=1),
    "one_dim": lambda a: a.groupby_bins(a[0, 0].drop_vars("x"), EDGES).mean(["z", "x"]),
    "dataset": lambda a: (
        xr.Dataset({"a": a, "b": a.sum("x"), "c": a.sum(["x", "y"]), "key": a.mean("z")})
        .groupby_bins("key", EDGES)
        .sum()
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.sampled
def test_bins_of_traced_values_give_what_numpy_data_gives(name):
    with xr.set_options(use_flox=False, use_bottleneck=False, use_numbagg=False):
        want = CASES[name](FIELD)
    assert_same(jax.jit(CASES[name])(FIELD), want)


def test_a_binned_mean_has_a_gradient():
    def total(a):
        return a.groupby_bins(a, [0, 2, 4, 9]).mean().sum()

    np.testing.assert_allclose(
        jax.jit(xjax.grad(total))(line([1, 3, 3.5, np.nan, 20]).rename("a")), [1, 0.5, 0.5, 0, 0]
    )


@pytest.mark.skipif(
    "labels"
    not in getattr(
        getattr(getattr(xr, "groupers", None), "UniqueGrouper", None), "__annotations__", ()
    ),
    reason="needs UniqueGrouper(labels=...)",
)
def test_a_rank_histogram_has_each_label_that_was_asked_for():
    @jax.jit
    def histogram(ranks):
        grouper = xr.groupers.UniqueGrouper(labels=np.array([0, 1, 2, 3]))
        return ranks.assign_coords(rank=ranks).groupby(rank=grouper).count()

    got = histogram(line([3, 0, 3, 1, 7], "int32"))
    np.testing.assert_array_equal([got["rank"], got], [[0, 1, 2, 3], [1, 1, np.nan, 2]])


REFUSED = {
    "a_count_of_bins": lambda a: a.groupby_bins(a, 4).count(),
    "map": lambda a: binned(a).map(abs),
    "arithmetic": lambda a: binned(a) - 1,
    "other_dim": lambda a: binned(a).mean("z"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_needs_the_members_is_refused(name):
    with pytest.raises(ValueError, match="the groups would depend on traced values"):
        jax.jit(REFUSED[name])(FIELD)
