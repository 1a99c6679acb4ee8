"""The plan of a function's work on labels, as a plain tree."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex

from xjax._base.errors import FormatError, UnsupportedError
from xjax._dynamic.nodes import Recipe, Value
from xjax._dynamic.operations import Input, InVariable, Operation
from xjax._dynamic.replay import Plan, Step
from xjax._formats.frequencies import frequency_text, with_frequency
from xjax._formats.reading import Budget, Tree, expect, fault
from xjax._formats.values import decode, encode, encode_array
from xjax._serving.archive import without_folder
from xjax._serving.operations import function_named, name_of, operations, unlisted_member
from xjax._xarray.indexes import is_index_wrapper, with_index, wrap_index
from xjax._xarray.parts import DATA, data_of

_FIXES = (
    "Compute with the labels as xarray objects, with .dt, arithmetic, ufuncs, xr.where and .sel. "
    "Or do this step before the call, and pass its result as an argument."
)


def _fields_of(value: Value, where: str) -> tuple[str, list[Value]] | None:
    """The tag of what can be an argument or a constant but not an attr, and what it is made of."""
    cls = type(value)
    if cls in (Input, InVariable):
        return "$input" if cls is Input else "$input_variable", list(value)
    if cls is slice:
        return "$slice", [value.start, value.stop, value.step]
    if cls in (set, frozenset):
        return "$set", list(value)
    if value is Ellipsis or value is DATA:
        return "$ellipsis" if value is Ellipsis else "$own_data", []
    if isinstance(value, np.dtype):
        return "$dtype", [np.empty(0, value)]
    if isinstance(value, pd.api.extensions.ExtensionDtype):
        return "$dtype", [pd.Index([], value)]
    if cls is PandasIndex:
        return "$index", [value.index.name, value.dim, value.index, value.coord_dtype]
    if is_index_wrapper(value):
        return "$labels", [value.array, value.dtype]
    if cls in (xr.Variable, xr.IndexVariable):
        return "$variable", [cls, value.dims, data_of(value)]
    if callable(value):
        name = name_of(value)
        if name is None:
            raise fault(where, f"{_title(value)} is not on the list of operations.")
        return "$listed", [name]
    return None


def encode_value(value: Value, where: str) -> Tree:
    """The plain tree of an argument or a constant."""
    return encode(value, where, _encode_more)


def _encode_more(value: Value, where: str) -> Tree:
    if isinstance(value, pd.Index) and not isinstance(value, pd.MultiIndex):
        step = getattr(value, "freq", None) if value.dtype.kind in "mM" else None
        about = encode_value([value.name, step and frequency_text(step)], where)
        return {"$pandas": [encode_array(value, where), *about]}
    tagged = _fields_of(value, where)
    return None if tagged is None else {tagged[0]: encode_value(tagged[1], where)}


def _pandas(values: Value, name: Value, step: str | None) -> pd.Index:
    index = values if isinstance(values, pd.Index) else xr.IndexVariable("x", values).to_index()
    # An xarray that has only nanoseconds has converted them.
    index = pd.Index(values) if values.dtype.kind in "mM" else index
    return with_frequency(index.rename(name), step)


_MAKERS: dict[str, Callable[..., Value]] = {
    "$input": Input,
    "$input_variable": InVariable,
    "$slice": slice,
    "$set": lambda *items: frozenset(items),
    "$ellipsis": lambda: Ellipsis,
    "$own_data": lambda: DATA,
    "$dtype": lambda empty: empty.dtype,
    "$pandas": _pandas,
    "$index": lambda *fields: with_index(*fields).xindex,
    "$labels": wrap_index,
    "$variable": lambda cls, dims, data: cls(dims, data, fastpath=True),
    "$listed": function_named,
}


def decode_value(tree: Tree, budget: Budget, where: str) -> Value:
    """The reverse of `encode_value`."""
    return decode(tree, budget, where, more=_MAKERS)


def _title(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).lstrip("_")


def _refusal(problem: str, line: str | None) -> UnsupportedError:
    return UnsupportedError(f"export cannot store {problem}\nThis is at {line}\n{_FIXES}")


def _encode_step(step: Step) -> Tree:
    if step.recipe is None:
        return None
    function, counts, axes, gathered = step.recipe
    call = function if isinstance(function, Operation) else Operation.of(function, len(axes))
    name = name_of(call.function)
    if unlisted := _title(call.function) if name is None else unlisted_member(name, call.args):
        problem = f"{unlisted} of the dynamic labels {step.name!r}: it is not on its list of steps."
        raise _refusal(problem, step.line)
    fields = {"call": name, "args": list(call.args), "options": call.options}
    fields |= {"inputs": list(step.inputs), "is_pinned": step.is_pinned}
    fields |= {"blocks": [list(counts), list(map(list, axes)), gathered]}
    try:
        return encode_value(
            fields | {"name": step.name, "line": without_folder(step.reader or step.line)}, "a step"
        )
    except FormatError as error:
        raise _refusal(f"a step on the dynamic labels {step.name!r}. {error}", step.line) from None


def _check_read(step: Step) -> None:
    """Refuse a trace that holds only for the labels that it has seen."""
    call = step.recipe.function if step.recipe else None
    name = name_of(call.function if isinstance(call, Operation) else call)
    if step.reader and not (name and operations()[name].is_about_form):
        raise _refusal(
            f"a function that reads the values of the dynamic labels {step.name!r} into Python, or "
            "branches on them: its program would serve only these values.",
            step.reader,
        )


def encode_plan(plan: Plan) -> Tree:
    """The plain tree of a plan. One that cannot serve other labels is refused, with its line."""
    for step in plan.steps:
        _check_read(step)
    return {
        "steps": list(map(_encode_step, plan.steps)),
        "constants": encode_value(plan.constants, "the constants of the work on labels"),
        "feeds": plan.feeds,
        "outputs": plan.outputs,
    }


def _decode_step(fields: Tree, budget: Budget) -> Step:
    if fields is None:
        return Step(None, (), False, None, None, None)
    counts, axes, gathered = fields["blocks"]
    budget.reserve([*counts, max(gathered, 1)], np.dtype(object), "the blocks of a step")
    function = function_named(expect(fields["call"], str, "a step"))
    call = Operation(function, tuple(fields["args"]), dict(fields["options"]))
    recipe = Recipe(call, tuple(counts), tuple(map(tuple, axes)), gathered)
    is_pinned, line = bool(fields["is_pinned"]), str(fields["line"])
    return Step(recipe, tuple(fields["inputs"]), is_pinned, fields["name"], None, line)


def decode_plan(tree: Tree, budget: Budget) -> Plan:
    """The reverse of `encode_plan`."""
    fields = decode_value(tree, budget, "the plan")
    steps = [_decode_step(each, budget) for each in fields["steps"]]
    return Plan(list(fields["constants"]), steps, fields["feeds"], fields["outputs"])
