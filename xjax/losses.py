"""Scores for training and evaluation. Each returns `Loss(total, per_variable)`.

A variable's score comes from weighted means over all its dims but `keep`, and `total` is the sum
of the scores, each times its entry in `variable_weights` (1 if it has none). Of `weights`, those
that share no dim with a variable are skipped for it, and a Dataset gives each variable its own.
Cells of no weight are left out, and with `skipna` so are those whose target is NaN. A NaN
prediction in any other cell makes the score NaN. Variables and labels must match, in any order.
Sums are in float32 or wider, and the result has the dtype of the inputs.
"""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import jax.numpy as jnp
import xarray as xr
from jax import Array
from jax.typing import ArrayLike

from xjax._base.errors import XjaxError
from xjax._base.types import Names
from xjax._boundary.walk import on_any_axes
from xjax._kernels.framework.gradients import safe_sqrt
from xjax._kernels.framework.modes import users_rules
from xjax._losses import ensembles
from xjax._losses.aggregation import Loss, Means, Score, VariableWeights, aggregate, pointwise
from xjax._losses.ensembles import squared_size
from xjax._losses.pairing import aligned, fields, pair
from xjax._losses.weighting import Weights
from xjax._xarray.parts import DATA

__all__ = [
    "Loss",
    "acc",
    "bias",
    "crps",
    "energy",
    "huber",
    "mae",
    "mse",
    "rmse",
    "spread",
    "spread_skill",
    "weighted",
]

Data = xr.DataArray | xr.Dataset | Mapping[Any, xr.DataArray]


def _huber(prediction: Array, target: Array, delta: ArrayLike) -> tuple[Array]:
    error = abs(prediction - target)
    return (jnp.where(error <= delta, error**2 / 2, delta * (error - delta / 2)),)


def _anomaly_products(prediction: Array, target: Array, normal: Array) -> tuple[Array, ...]:
    predicted, observed = prediction - normal, target - normal
    return (predicted * observed.conj()).real, squared_size(predicted), squared_size(observed)


def _spread(variance: Array, squared_error: Array) -> Array:
    return safe_sqrt(variance)


def _spread_over_error(variance: Array, squared_error: Array) -> Array:
    return safe_sqrt(variance) / safe_sqrt(squared_error)


def _squared_error(prediction: Array, target: Array) -> tuple[Array]:
    return (squared_size(prediction - target),)


_MSE = pointwise(_squared_error)
_RMSE = pointwise(_squared_error, safe_sqrt)
_MAE = pointwise(lambda p, t: (abs(p - t),))
_BIAS = pointwise(lambda p, t: (p - t,))
_HUBER = pointwise(_huber)
_ACC = pointwise(_anomaly_products, lambda both, p, t: both / (safe_sqrt(p) * safe_sqrt(t)))


@on_any_axes
def mse(
    prediction: Data,
    target: Data,
    *,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The mean squared error.

    Args:
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.Dataset({"sst": ("x", [1.0, float("nan"), 3.0])})
        >>> float(mse(target.fillna(0) + 2, target).total)
        4.0
    """
    return aggregate(_MSE, pair(prediction, target), weights, variable_weights, keep, skipna)


@on_any_axes
def rmse(
    prediction: Data,
    target: Data,
    *,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The root of the mean squared error. At zero error its gradient is zero.

    Args:
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> float(rmse(target + 2, target).total)
        2.0
    """
    return aggregate(_RMSE, pair(prediction, target), weights, variable_weights, keep, skipna)


@on_any_axes
def mae(
    prediction: Data,
    target: Data,
    *,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The mean absolute error.

    Args:
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> float(mae(target * 2, target).total)
        2.0
    """
    return aggregate(_MAE, pair(prediction, target), weights, variable_weights, keep, skipna)


@on_any_axes
def bias(
    prediction: Data,
    target: Data,
    *,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The mean of prediction minus target.

    Args:
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> float(bias(target - 1, target).total)
        -1.0
    """
    return aggregate(_BIAS, pair(prediction, target), weights, variable_weights, keep, skipna)


@on_any_axes
def huber(
    prediction: Data,
    target: Data,
    *,
    delta: float = 1.0,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The mean of half the squared error up to `delta`, growing linearly beyond it.

    Args:
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        delta: The error at which the loss turns linear.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> float(huber(target + 3, target).total)
        2.5
    """
    if isinstance(delta, int | float) and not delta > 0:
        raise XjaxError(f"delta must be positive, not {delta}.")
    paired = pair(prediction, target)
    return aggregate(_HUBER, paired, weights, variable_weights, keep, skipna, delta)


@on_any_axes
def acc(
    prediction: Data,
    target: Data,
    *,
    climatology: Data,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The anomaly correlation: the cosine between the two departures from `climatology`.

    Args:
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        climatology: The normal values, with the target's variables and some or all of its dims. The
            departures are not centred again. With `skipna`, its NaN cells are left out too.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> float(acc(4 - target, target, climatology=target.mean()).total)
        -1.0
    """
    paired = pair(prediction, target, climatology=climatology)
    return aggregate(_ACC, paired, weights, variable_weights, keep, skipna)


@on_any_axes
def crps(
    prediction: Data,
    target: Data,
    *,
    member_dim: Hashable = "member",
    fair: float = True,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
    skip_missing_members: bool = False,
) -> Loss:
    """The continuous ranked probability score of an ensemble. Memory is linear in its size.

    Args:
        prediction: The ensemble.
        target: The truth, with the same variables and labels in any order.
        member_dim: The dim of the members, which the target lacks.
        fair: Whether to use the form that is unbiased for any number of members. A number between
            0 and 1 gives the almost-fair score: that share of the fair one, and the rest plain.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.
        skip_missing_members: Whether each cell uses only its members that are not NaN. A cell is
            then left out if it has none, or for a score that is at all fair, only one.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> ensemble = target + xr.DataArray([-1.0, 3.0], dims="member")
        >>> float(crps(ensemble, target, fair=False).total)
        1.0
    """
    score = ensembles.crps(ensembles.fair_share(fair), bool(skip_missing_members))
    paired = pair(prediction, target, member_dim)
    return aggregate(score, paired, weights, variable_weights, keep, skipna)


@on_any_axes
def energy(
    prediction: Data,
    target: Data,
    *,
    member_dim: Hashable = "member",
    fair: float = True,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The energy score of an ensemble: the CRPS of whole fields, which also sees their patterns.

    The distance between two fields is the root of their weighted mean squared difference, over all
    dims but `keep`. Memory is linear in the number of members.

    Args:
        prediction: The ensemble.
        target: The truth, with the same variables and labels in any order.
        member_dim: The dim of the members, which the target lacks.
        fair: Whether to use the form that is unbiased for any number of members. A number between
            0 and 1 gives the almost-fair score: that share of the fair one, and the rest plain.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> ensemble = target + xr.DataArray([-1.0, 3.0], dims="member")
        >>> float(energy(ensemble, target, fair=False).total)
        1.0
    """
    score = ensembles.energy(ensembles.fair_share(fair))
    paired = pair(prediction, target, member_dim)
    return aggregate(score, paired, weights, variable_weights, keep, skipna)


@on_any_axes
def spread(
    prediction: Data,
    target: Data,
    *,
    member_dim: Hashable = "member",
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
    skip_missing_members: bool = False,
) -> Loss:
    """The root of an ensemble's mean variance (ddof=1), in the cells that the target has.

    Args:
        prediction: The ensemble.
        target: The truth, with the same variables and labels in any order.
        member_dim: The dim of the members, which the target lacks.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.
        skip_missing_members: Whether each cell uses only its members that are not NaN. A cell is
            then left out if it has fewer than two.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> ensemble = target + xr.DataArray([-1.0, 3.0], dims="member")
        >>> round(float(spread(ensemble, target).total), 2)
        2.83
    """
    score = ensembles.of_spread(_spread, bool(skip_missing_members))
    paired = pair(prediction, target, member_dim)
    return aggregate(score, paired, weights, variable_weights, keep, skipna)


@on_any_axes
def spread_skill(
    prediction: Data,
    target: Data,
    *,
    member_dim: Hashable = "member",
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
    skip_missing_members: bool = False,
    fair: bool = True,
) -> Loss:
    """The root of an ensemble's mean variance (ddof=1), over the RMSE of its mean.

    Args:
        prediction: The ensemble.
        target: The truth, with the same variables and labels in any order.
        member_dim: The dim of the members, which the target lacks.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.
        skip_missing_members: Whether each cell uses only its members that are not NaN. A cell is
            then left out if it has fewer than two.
        fair: Whether to multiply the variance of M members by (M + 1) / M, so that a calibrated
            ensemble scores about 1 whatever its size.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> ensemble = target + xr.DataArray([-1.0, 3.0], dims="member")
        >>> round(float(spread_skill(ensemble, target).total), 2)
        3.46
    """
    score = ensembles.of_spread(_spread_over_error, bool(skip_missing_members), bool(fair))
    paired = pair(prediction, target, member_dim)
    return aggregate(score, paired, weights, variable_weights, keep, skipna)


def weighted(
    fn: Callable[[xr.DataArray, xr.DataArray], xr.DataArray],
    prediction: Data,
    target: Data,
    *,
    weights: Weights = (),
    variable_weights: VariableWeights | None = None,
    keep: Names = (),
    skipna: bool = True,
) -> Loss:
    """The mean of your own pointwise error, `fn(prediction, target)`.

    Args:
        fn: Gets two DataArrays of one shape for each variable, in float32 or wider. Cells that will
            be left out hold 1 in both.
        prediction: The forecast.
        target: The truth, with the same variables and labels in any order.
        weights: Factors for the cells, such as `xjax.weights.latitude(target)`.
        variable_weights: Factors for the variables in the total, by name.
        keep: Dims that are not averaged over.
        skipna: Whether to leave out the cells whose target is NaN.

    Returns:
        The total, and each variable's own score.

    Examples:
        >>> target = xr.DataArray([1.0, 3.0], dims="x")
        >>> float(weighted(lambda p, t: (p - t) ** 3, target + 2, target).total)
        8.0
    """

    def score(label: Callable[[Array], xr.DataArray]) -> Score:
        def errors(predicted: Array, observed: Array) -> Array:
            like = label(observed)
            error = users_rules()(fn)(label(predicted), like)
            if isinstance(error, xr.DataArray) and dict(error.sizes) == dict(like.sizes):
                mine, theirs = (fields(each, "error")[DATA] for each in (error, like))
                in_order = aligned(mine, [theirs], ("result of fn", "target"))
                return jnp.asarray(in_order.transpose(*like.dims).data)
            if isinstance(error, xr.DataArray) or jnp.shape(error) != like.shape:
                raise XjaxError(f"fn must give one error for each cell of {dict(like.sizes)}.")
            return error

        def compute(means: Means, predicted: Array, observed: Array) -> tuple[Array, Array]:
            # `fn` may be written with jax.numpy, whose gradient a NaN would spoil.
            (mean,), has_data = means([errors(means.masked(predicted), means.masked(observed))])
            return mean, has_data

        return Score(compute)

    return aggregate(score, pair(prediction, target), weights, variable_weights, keep, skipna)
