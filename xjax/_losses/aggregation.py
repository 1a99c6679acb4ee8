"""The last of a score's three steps, after pairing and weighting: the means and their sum."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax.typing import ArrayLike

from xjax._base.errors import XjaxError, suggestion
from xjax._base.types import Dims, Names, PyTree, as_names
from xjax._boundary.frozen import deduplicated_constant
from xjax._boundary.merging import dataset_of
from xjax._jax.arrays import canonical
from xjax._jax.tracing import is_tracer
from xjax._kernels.aggregate import weighted_means
from xjax._kernels.floats import widened
from xjax._kernels.framework.gradients import guarded
from xjax._kernels.framework.modes import numpy_rules
from xjax._kernels.pairs import member_count
from xjax._kernels.quotients import quotient
from xjax._losses.pairing import Field, Paired
from xjax._losses.weighting import Weights, weigh
from xjax._mesh.explicit import with_spec
from xjax._mesh.specs import spec_of
from xjax._xarray.parts import DATA, Parts, assemble, new_variable

# The keys are names. `Mapping[Hashable, ...]` would not accept a dict with text keys.
VariableWeights = Mapping[Any, ArrayLike | xr.DataArray]


class Loss(NamedTuple):
    """A score: the weighted sum over variables, and each variable's own."""

    total: xr.DataArray
    per_variable: PyTree


class Means(NamedTuple):
    """Takes the weighted means of arrays that are shaped like the target."""

    shape: tuple[int, ...]
    valid: jax.Array | None
    # The dims that the weights add are their first axes, and the last ones of the result.
    weights: Sequence[jax.Array]
    axes: tuple[int, ...]

    @property
    def added(self) -> int:
        return self.weights[0].ndim - len(self.shape) if self.weights else 0

    def __call__(self, statistics: Sequence[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        """The means, and where they have any weight."""
        values = [jnp.broadcast_to(widened(each), self.shape) for each in statistics]
        values = values if self.valid is None else [jnp.where(self.valid, x, 0) for x in values]
        values, valid = jax.tree.map(lambda x: x[(None,) * self.added], (values, self.valid))
        return weighted_means(values, valid, self.weights, tuple(x + self.added for x in self.axes))

    def masked(self, array: jax.Array) -> jax.Array:
        """An input of the score, with 1 in the cells that are left out."""
        return array if self.valid is None else jnp.where(self.valid, array, 1)

    def of_masked(self, statistics: Sequence[jax.Array]) -> tuple[list[jax.Array], jax.Array]:
        """The same for statistics that are 0 in masked cells already, which XLA adds up sooner."""
        if self.valid is None:
            return self(statistics)
        (share, *means), _ = self._replace(valid=None)([self.valid, *statistics])
        return [quotient(each, share) for each in means], share != 0


class Score(NamedTuple):
    """A score as a function of weighted means."""

    # (means, prediction, target, *extras) -> the score, and where it has data. An ensemble's
    # members are on the prediction's first axis.
    compute: Callable[..., tuple[jax.Array, jax.Array]]
    # If it is not 0, NaN members are missing, and cells with fewer than this many are left out.
    fewest_members: int = 0


def pointwise(
    statistics: Callable[..., tuple[jax.Array, ...]],
    finish: Callable[..., jax.Array] = lambda mean: mean,
    fewest_members: int = 0,
) -> Score:
    """The score that is a function of the means of some statistics of each cell."""

    def compute(means: Means, *arrays: jax.Array) -> tuple[jax.Array, jax.Array]:
        averages, has_data = means(statistics(*arrays))
        return finish(*averages), has_data

    return Score(compute, fewest_members)


def _evaluate(
    score: Score,
    axes: tuple[int, ...],
    skipna: bool,
    prediction: jax.Array,
    references: Sequence[jax.Array],
    weights: Sequence[jax.Array],
    parameters: Sequence[ArrayLike],
) -> tuple[jax.Array, jax.Array]:
    """One variable's score, which is 0 where it has no data; and where it has data."""
    prediction, references = widened(prediction), [widened(each) for each in references]
    shape = jnp.broadcast_shapes(
        prediction.shape[-references[0].ndim :] if references[0].ndim else (),
        *(x.shape for x in references),
    )
    masks = [~jnp.isnan(each) for each in references] if skipna else []
    if score.fewest_members:
        masks.append(member_count(prediction) >= score.fewest_members)
    valid = jnp.broadcast_to(functools.reduce(jnp.logical_and, masks), shape) if masks else None
    means = Means(shape, valid, weights, axes)
    value, has_data = score.compute(means, prediction, *references, *parameters)
    results, added = (jnp.where(has_data, value, 0), has_data), means.added
    value, has_data = (jnp.moveaxis(x, range(added), range(-added, 0)) for x in results)
    return value, has_data


# Variables of one shape share a trace.
_evaluate_once = jax.jit(guarded(_evaluate), static_argnums=(0, 1, 2))


def _labelled(data: jax.Array, dims: Dims, name: Hashable, sources: list[Field]) -> xr.DataArray:
    """A DataArray with the coords along `dims` of the first source that has each."""
    variables: dict[Hashable, xr.Variable] = {DATA: new_variable(dims, data)}
    indexes: dict[Hashable, xr.Index] = {}
    covered: set[Hashable] = set()
    for variable, owner in sources:
        for key, coord in owner.coords():
            fits = set(coord.dims) <= set(dims) and set(coord.dims) <= set(variable.dims)
            # Only the target's order is the result's, so others add only what they alone have.
            is_new = not covered or (coord.dims and covered.isdisjoint(coord.dims))
            if fits and is_new and key not in variables and (coord.dims or key not in dims):
                variables[key] = coord.copy(deep=False)
                indexes.update({key: owner.indexes[key]} if key in owner.indexes else {})
        covered.update([DATA, *(dim for dim in variable.dims if dim in owner.indexes)])
    return cast(xr.DataArray, assemble(Parts(xr.DataArray, name, None, variables, set(), indexes)))


def _labelled_cells(
    shape: tuple[int, ...], dims: Dims, name: Hashable, sources: list[Field], data: jax.Array
) -> xr.DataArray:
    return _labelled(jnp.broadcast_to(data, shape), dims, name, sources)


@numpy_rules(allow_nan=False)
def aggregate(
    score: Score | Callable[[Callable[[jax.Array], xr.DataArray]], Score],
    paired: Paired,
    weights: Weights,
    variable_weights: VariableWeights | None,
    keep: Names,
    skipna: bool,
    *parameters: ArrayLike,
) -> Loss:
    """Score each pair of variables, and sum the scores.

    `score` may be a function that makes one, given a way to label a variable's raw arrays.
    """
    results, keep = {}, as_names(keep)
    for name, weighing in weigh(paired, weights, keep).items():
        title, dims, sides, ours, references = paired.pairs[name]
        axes = tuple(i for i, dim in enumerate(dims) if dim not in keep)
        if isinstance(score, Score):
            evaluate = functools.partial(_evaluate_once, score)
        else:
            shape = jnp.broadcast_shapes(ours.shape, references[0].shape)
            label = functools.partial(_labelled_cells, shape, dims, title, sides)
            ours, references = jnp.asarray(ours), [jnp.asarray(references[0])]
            # The user's function runs on explicit axes, where its operands must be cut alike.
            ours = (
                with_spec(ours, spec_of(references[0]))
                if ours.shape == references[0].shape
                else ours
            )
            evaluate = functools.partial(_evaluate, score(label))
        factors = [deduplicated_constant(x) if is_tracer(ours) else x for x in weighing.factors]
        value, has_data = evaluate(axes, skipna, ours, references, factors, parameters)
        dtype = jnp.result_type(canonical(ours.dtype), canonical(references[0].dtype), 1.0)
        kept = (*(dim for dim in dims if dim in keep), *weighing.added_dims)
        results[name] = _Result(value, has_data, dtype, kept, title, weighing.sources)
    return _summed(
        results, {k: v for k, v in (variable_weights or {}).items() if k not in paired.grid}
    )


class _Result(NamedTuple):
    value: jax.Array
    has_data: jax.Array
    dtype: np.dtype
    dims: Dims
    title: Hashable
    sources: list[Field]


class _Layout(NamedTuple):
    """How a variable's score is laid out for the total: its axes in order, then those it lacks."""

    order: tuple[int, ...]
    new_axes: tuple[int, ...]


@functools.partial(jax.jit, static_argnums=(0, 1))
@guarded
def _finish(
    dtypes: tuple[np.dtype, ...],
    layouts: tuple[_Layout, ...],
    values: Sequence[jax.Array],
    has_data: Sequence[jax.Array],
    factors: Sequence[ArrayLike | None],
) -> tuple[jax.Array, list[jax.Array]]:
    def spread(array: jax.Array, layout: _Layout) -> jax.Array:
        order, new_axes = layout
        return jnp.expand_dims(array.transpose(order), new_axes)

    # A variable with no valid target adds nothing. The total is NaN only if that is true of all.
    terms = (
        spread(x if w is None else x * w, at)
        for x, w, at in zip(values, factors, layouts, strict=True)
    )
    any_data = functools.reduce(jnp.logical_or, map(spread, has_data, layouts))
    # With a `where` round the sum, XLA would test all the variables in the gradient of each.
    total = functools.reduce(jnp.add, terms) + jnp.where(any_data, 0, jnp.nan)
    each = [
        jnp.where(ok, x, jnp.nan).astype(t)
        for x, ok, t in zip(values, has_data, dtypes, strict=True)
    ]
    return total.astype(jnp.result_type(*dtypes)), each


def _summed(results: dict[Hashable, _Result], variable_weights: VariableWeights) -> Loss:
    values, has_data, dtypes, all_dims, titles, sources = zip(*results.values(), strict=True)
    for name in variable_weights:
        if name not in titles:
            raise XjaxError(
                f"variable_weights has {name!r}, but there is no such variable. "
                f"{suggestion(name, titles)}"
            )
    factors: list[PyTree] = [variable_weights.get(title) for title in titles]
    factors = [x.data if isinstance(x, xr.DataArray) else x for x in factors]
    if any(np.ndim(x) for x in factors):
        raise XjaxError(
            "Each of variable_weights must be a single number.\nFor a Dataset w that differs by "
            "level too, pass weights=w and variable_weights=w.mean()."
        )
    dims = tuple(dict.fromkeys(dim for each in all_dims for dim in each))
    layouts = tuple(
        _Layout(
            tuple(own.index(d) for d in dims if d in own),
            tuple(i for i, d in enumerate(dims) if d not in own),
        )
        for own in all_dims
    )
    total, each = _finish(dtypes, layouts, values, has_data, factors)
    arrays = dict(zip(results, map(_labelled, each, all_dims, titles, sources), strict=True))
    per_variable: PyTree = arrays[DATA] if DATA in arrays else dataset_of(arrays)
    if per_variable is None:
        xr.align(*arrays.values(), join="exact", copy=False)
        per_variable = arrays
    return Loss(_labelled(total, dims, None, [x for pair in sources for x in pair]), per_variable)
