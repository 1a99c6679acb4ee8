"""The scores of an ensemble, whose members are on the first axis of the prediction.

Equal options give the same `Score`, so that JAX traces it once.
"""

import functools
import itertools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax

from xjax._base.errors import XjaxError
from xjax._kernels.framework.gradients import safe_sqrt
from xjax._kernels.pairs import is_few, member_count, sizes_and_distances, sum_of_members
from xjax._kernels.quotients import quotient
from xjax._losses.aggregation import Means, Score, pointwise

Count = jax.Array | int

# For this many members the energy score takes all pairs at once, which is quicker than its loop.
_MOST_WRITTEN_OUT = 8


def fair_share(fair: float) -> float:
    """The option `fair`, checked."""
    if not 0 <= (share := float(fair or 0)) <= 1:
        raise XjaxError(f"fair must be True, False or a share between 0 and 1, not {fair}.")
    return share


def _check_two(prediction: jax.Array, needed_by: str) -> None:
    if len(prediction) < 2:
        raise XjaxError(f"{needed_by} needs at least two ensemble members.")


def _less_spread(sizes: jax.Array, distances: jax.Array, count: Count, fair: float) -> jax.Array:
    """The members' mean distance from the truth, less half of that from each other.

    `distances` has each pair once. The plain score also counts each member's pair with itself.
    """
    pairs = count * count * (count - 1) / (count - 1 + fair) if fair else count * count
    return quotient(sizes, count) - quotient(distances, pairs)


@functools.lru_cache
def crps(fair: float, skips: bool) -> Score:
    """The continuous ranked probability score."""

    def statistics(prediction: jax.Array, target: jax.Array) -> tuple[jax.Array]:
        if fair:
            _check_two(prediction, "A fair crps")
        if not skips:
            sizes, distances = sizes_and_distances(prediction - target)
            return (_less_spread(sizes, distances, len(prediction), fair),)
        # A missing member is put on the truth. Its distance from each other one is then that one's
        # size, which is taken out again.
        count = member_count(prediction)
        sizes, distances = sizes_and_distances(
            jnp.where(jnp.isnan(prediction), 0, prediction - target)
        )
        return (_less_spread(sizes, distances - (len(prediction) - count) * sizes, count, fair),)

    return pointwise(statistics, fewest_members=skips * (2 if fair else 1))


@functools.lru_cache
def of_spread(
    finish: Callable[[jax.Array, jax.Array], jax.Array], skips: bool, fair: bool = False
) -> Score:
    """A function of the mean variance, and of the mean squared error of the ensemble's mean.

    The mean of few members is itself in error. With `fair` the variance allows for that.
    """

    def corrected(variance: jax.Array, count: Count) -> jax.Array:
        return variance * (count + 1) / count if fair else variance

    def statistics(prediction: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        _check_two(prediction, "A spread")
        # The variance is of the members themselves, which a target far from them would round.
        # They are first moved near 0, so that members which are all alike have none at all.
        if not skips:
            moved = prediction - jax.lax.stop_gradient(prediction[0])
            variance = corrected(moved.var(0, ddof=1), len(prediction))
            return variance, squared_size((prediction - target).mean(0))
        count, is_missing = member_count(prediction), jnp.isnan(prediction)

        def mean(values: jax.Array) -> jax.Array:
            return sum_of_members(jnp.where(is_missing, 0, values)) / count

        moved = prediction - jax.lax.stop_gradient(mean(prediction))
        squares = squared_size(jnp.where(is_missing, 0, moved - mean(moved)))
        variance = corrected(sum_of_members(squares) / (count - 1), count)
        return variance, squared_size(mean(prediction - target))

    return pointwise(statistics, finish, 2 * skips)


def squared_size(values: jax.Array) -> jax.Array:
    """The square of the absolute value, with a gradient at a complex 0 too."""
    return (values * values.conj()).real if jnp.iscomplexobj(values) else values**2


@functools.lru_cache
def energy(fair: float) -> Score:
    """The energy score."""

    def compute(means: Means, members: jax.Array, target: jax.Array) -> tuple[jax.Array, jax.Array]:
        if fair:
            _check_two(members, "A fair energy score")
        count, members, target = len(members), means.masked(members), means.masked(target)
        if count <= _MOST_WRITTEN_OUT and is_few(members):
            pairs = itertools.combinations([target, *members], 2)  # first those with the target
            squares, has_data = means.of_masked(
                [squared_size(left - right) for left, right in pairs]
            )
            roots = safe_sqrt(jnp.stack(squares))
            return _less_spread(roots[:count].sum(0), roots[count:].sum(0), count, fair), has_data

        def distance(left: jax.Array, right: jax.Array) -> jax.Array:
            return safe_sqrt(means.of_masked([squared_size(left - right)])[0][0])

        # One member at a time, and again for the gradient, so that no array holds all the pairs.
        # Products of the members would be quicker, but would lose the distance between close ones.
        @functools.partial(jax.checkpoint, prevent_cse=False)
        def from_all(field: jax.Array) -> jax.Array:
            return jax.vmap(distance, (0, None))(members, field).sum(0)

        distances = lax.map(from_all, members).sum(0) / 2
        return _less_spread(from_all(target), distances, count, fair), means([target.real])[1]

    return Score(compute)
