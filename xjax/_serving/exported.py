"""Exporting a function, and calling one that was exported."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import jax

from xjax._base.blame import blaming
from xjax._base.context import changing
from xjax._base.errors import FormatError, XjaxError
from xjax._base.types import Names, PyTree, as_names
from xjax._boundary.match import Template, in_one_order
from xjax._boundary.objects import take_objects
from xjax._boundary.split_objects import rebuild_objects
from xjax._dynamic.calls import resolver_of_outputs
from xjax._dynamic.nodes import Value
from xjax._dynamic.replay import Divergence, LabelReplay, Replayed
from xjax._formats.reading import MAX_BYTES, Budget, Tree, located
from xjax._jax.enclosing import enclosing
from xjax._jax.releases import plain_jaxpr, traced_apart
from xjax._serving import archive
from xjax._serving.checks import Check, raise_for, with_alarm
from xjax._serving.plans import decode_plan, decode_value, encode_plan, encode_value
from xjax._serving.programs import Signature, encode_program, loaded_program
from xjax._serving.requests import Request, Samples, as_input, dynamic_labels
from xjax._serving.trees import decode_tree, encode_tree, result_slots, sources_of, with_slots
from xjax._transforms.diagnose import Diagnosis
from xjax._transforms.dynamic_jit import Call, DynamicFunction, Outcome
from xjax._transforms.signature import Arguments

VERSION = 1


class Exported:
    """A function from `xjax.export` or `xjax.load`. Call it with arguments like its samples."""

    def __init__(self, contents: archive.Contents, budget: Budget) -> None:
        self._contents, record = contents, contents.plain_tree(budget)
        if (version := record.get("xjax_export")) != VERSION:
            raise FormatError(
                f"This is xjax export format version {str(version)[:20]}, and this xjax reads up "
                f"to version {VERSION}. Upgrade xjax."
            )
        with located("the record of the export"):
            signature = Signature.decoded(record["program"])
            inputs = signature.inputs
            plan = decode_plan(record["plan"], budget)
            self._feeds = inputs[: len(plan.feeds)]
            self._dynamic = frozenset(decode_value(record["dynamic"], budget, "dynamic"))
            hollow = decode_tree(record["samples"], budget, "the samples")
            sources = decode_value(record["sources"], budget, "sources")
            self._samples = Samples(hollow, self._dynamic, sources, inputs[len(plan.feeds) :])
            # What the steps must answer is worked out anew, in the terms of the installed xarray.
            self._labels = LabelReplay(plan, plan.values(self._samples.labels))
            hollow = decode_tree(record["result"], budget, "the result")
            self._result = with_slots(hollow, decode_value(record["outputs"], budget, "outputs"))
            self._checks = [Check.decoded(*each) for each in record["checks"]]
        self._run = loaded_program(signature, contents.program)

    @property
    def samples(self) -> tuple[PyTree, ...]:
        """The arguments that it was exported for: their labels, and the shapes of their arrays."""
        return jax.tree.map(lambda shape: shape, self._samples.tree)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it to one file, which takes the place of an older one only once it is whole."""
        archive.write(self._contents, Path(path).expanduser())

    def _refusal(self, labels: Sequence[Value], divergence: Divergence) -> XjaxError:
        plan = self._labels.plan
        # If the step has raised, as a look-up of a missing label does, this raises that error.
        plan._replace(steps=plan.steps[: divergence.step + 1]).values(labels)
        step = plan.steps[divergence.step]
        return XjaxError(
            f"The labels of {step.name!r} would take the function another way than the sample's "
            "did: they align, match or sort otherwise, or have gaps.\nThis is at "
            f"{step.line}\nArrange them as in the sample. If two coords there are equal on some "
            "dates only, drop one, as with .sel(..., drop=True), and export the function again."
        )

    def _prepared(self, args: Sequence[PyTree]) -> tuple[Request, Replayed]:
        request = self._samples.matched(args)
        if isinstance(replayed := self._labels.replay(request.labels), Divergence):
            # Two arguments may have the same dates in different orders.
            items, skeleton = take_objects(args)
            request = self._samples.matched(skeleton.rebuild(in_one_order(items, self._dynamic)))
            if isinstance(replayed := self._labels.replay(request.labels), Divergence):
                raise self._refusal(request.labels, replayed)
        return request, replayed

    def __call__(self, *args: PyTree) -> PyTree:
        request, (feeds, outputs) = self._prepared(args)
        what = "A number that is computed from the labels"
        feeds = [as_input(x, wanted, what) for x, wanted in zip(feeds, self._feeds, strict=True)]
        alarm, *arrays = self._run(*feeds, *request.arrays)
        if self._checks:
            raise_for(alarm, self._checks)
        return rebuild_objects(self._result.unflatten(arrays), resolver_of_outputs(outputs))


def _traced(fun: Callable[..., PyTree], samples: Sequence[PyTree], call: Call) -> Outcome:
    def caller(args: Sequence[PyTree], kwargs: object) -> PyTree:
        with blaming():
            return fun(*args)

    diagnosis = Diagnosis(fun, Arguments(fun, {}, "static"))
    diagnosis.check_dynamic(call.sources.dynamic, samples)
    with changing(enclosing, is_exporting=True), traced_apart("export"):
        return DynamicFunction(fun, caller, {}, diagnosis).run("trace", call)


def export(
    fun: Callable[..., PyTree],
    /,
    *samples: PyTree,
    dynamic: Names = (),
    platforms: Sequence[str] | None = None,
) -> Exported:
    """A function in a form that can be saved, and served with none of its code.

    Args:
        fun: The function. What it closes over, such as its weights, is stored with it.
        *samples: Arguments like those that it will get: xarray objects and arrays, in dicts, lists
            and tuples. Their sizes, labels and units become those that a request must have.
        dynamic: The dims or coords whose labels change between calls, as for `xjax.jit`. A use that
            would make jit compile again, such as an `if` on a date, is refused with its line.
        platforms: Those that it will run on, such as `["cpu", "cuda"]`. By default, this one.

    Returns:
        The exported function. `.save(path)` writes it, and `.samples` says what it takes.

    Examples:
        >>> import xarray as xr
        >>> def by_season(field):
        ...     return field * field.time.dt.month
        >>> sample = xr.DataArray([2.0], {"time": xr.date_range("2020-01-01", periods=1)})
        >>> served = export(by_season, sample, dynamic="time")
        >>> served(sample.assign_coords(time=xr.date_range("2031-05-05", periods=1))).data
        Array([10.], dtype=float32)
    """
    record: dict[str, Tree] = {"xjax_export": VERSION}
    record["samples"] = encode_tree(samples, "the samples", must_be_matched=True)
    record["dynamic"] = encode_value(list(as_names(dynamic)), "dynamic")
    call = Call.of(frozenset(as_names(dynamic)), samples, {})
    # For its refusals, which would else be taken for faults of the file.
    dynamic_labels(Template(samples, "The samples", "the samples"), call.sources.dynamic)
    record["sources"] = encode_value(sources_of(call.args), "the samples")
    outcome = _traced(fun, samples, call)
    record["plan"] = encode_plan(outcome.program.plan)
    split = outcome.returned.out_info
    result = outcome._replace(returned=split).labelled()
    record["result"] = encode_tree(result, "the result", must_be_matched=False)
    record["outputs"] = encode_value(result_slots(split), "the result")

    jaxpr = plain_jaxpr(outcome.returned)
    run, checks = with_alarm(jaxpr)
    record["program"], module = encode_program(run, jaxpr.in_avals, platforms)
    record["checks"] = [check.encoded() for check in checks]
    # It is read back at once, so that what is tested now is what a server will run.
    contents = archive.Contents.of(record, module)
    return Exported(contents, Budget(None, max_bytes=2**62))


def load(path: str | os.PathLike[str], *, max_bytes: int = MAX_BYTES) -> Exported:
    """Read a function that `xjax.export` has saved. Nothing in the file is unpickled or imported.

    XLA runs its program, so load only a file that you would trust as a program.

    Args:
        path: The file.
        max_bytes: The limit on its size.

    Returns:
        The function. It matches a request to its samples by name, checks labels, units and values,
        and compiles once for all dynamic labels.

    Examples:
        >>> import tempfile, xarray as xr
        >>> sample = xr.DataArray([1.0, 2.0], {"lat": [-30, 30]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     export(lambda field: field.diff("lat"), sample).save(f"{folder}/model")
        ...     load(f"{folder}/model")(sample.sortby("lat", ascending=False)).data
        Array([1.], dtype=float32)
    """
    return Exported(*archive.read(Path(path).expanduser(), max_bytes))
