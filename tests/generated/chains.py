"""Drawing a chain, running it eagerly and under each transform, and judging every step."""

import collections
import contextlib
import copy
import functools
import importlib.util
import random
import re

import jax
import numpy as np
import xarray as xr

import xjax
from tests.generated import objects
from tests.generated.blocks import check_in_blocks
from tests.generated.gaps import check_through_gaps, tangents_only
from tests.generated.operations import MESH, NUMPY_1, TEMPLATES, draw_step
from tests.generated.oracle import (
    Inputs,
    evaluate,
    in_64_bits,
    is_inexact,
    judge,
    map_data,
    on_host,
    resolution,
    variables_of,
)
from tests.generated.slopes import judge_gradient, judge_tangent
from xjax._base.context import setting
from xjax._jax.releases import HAS_TYPED_MESHES, with_x64

TRANSFORMS = ("jit", "vmap", "jvp", "grad", "gaps", "dynamic", "traceable", "sharded", "export")
TRANSFORMS += ("blocks",) * bool(importlib.util.find_spec("dask"))
MODES = ("eager", *TRANSFORMS)
# The name "p" takes the first dim, and "q" the last.
MESHES = [((2,), ("p",)), ((3,), ("p",)), ((2,), ("q",)), ((4,), ("p",)), ((2, 2), ("p", "q"))]


@jax.custom_jvp
def settled(array):
    """Keeps XLA from computing one step's result again, with other rounding, inside the next."""
    return jax.lax.optimization_barrier(array)


settled.defjvp(lambda primals, tangents: (settled(*primals), *tangents))


def can_go_on(outcome):
    """Whether the next step starts from this outcome. If not, it starts where this one did."""
    if not isinstance(outcome, xr.DataArray | xr.Dataset):
        return False
    held = [variable.data for variable in variables_of(outcome).values()]
    return bool(held) and all(isinstance(x, jax.Array) and x.size <= 100 for x in held)


class Chain:
    """An object and some steps. Drawing them also runs them eagerly."""

    def __init__(self, pick, templates=TEMPLATES, lengths=(1, 2, 3, 4), **fixed):
        self.description = objects.draw_description(pick) | fixed
        self.spare = (self.description["seed"], 7, pick(objects.DTYPES), pick(objects.FLOAT_VALUES))
        n = pick([2, 0] if NUMPY_1 else [2, 0, -1, 300])
        self.inputs = Inputs(objects.make(**self.description), objects.values(*self.spare), n, 0.5)
        self.change = objects.CHANGES[self.description["seed"] % len(objects.CHANGES)]
        self.tally = collections.Counter()
        self.steps, self.eager, current = [], [], xjax.to_jax(self.inputs.a)
        for _ in range(pick(lengths)):
            self.steps.append(draw_step(pick, current, templates))
            self.eager.append(evaluate(self.steps[-1].source, self.inputs._replace(a=current)))
            if self.steps[-1].ends_chain:
                break
            current = self.eager[-1] if can_go_on(self.eager[-1]) else current

    def __repr__(self):
        lines = [f"a = make(**{self.description})", f"spare = values{self.spare}"]
        return "\n".join([*lines, f"n = {self.inputs.n}", *(step.source for step in self.steps)])

    def traceable(self):
        """The chain as a function that gives each step's result, and a list for what is not one."""
        errors, went_on = [], []

        def run(a, spare, n, s):
            results = []
            for step in self.steps:
                outcome = evaluate(step.source, Inputs(a, spare, n, s))
                errors.append(outcome if isinstance(outcome, Exception) else None)
                results.append(None if errors[-1] else outcome)
                went_on.append(can_go_on(outcome))
                if went_on[-1]:
                    a = results[-1] = map_data(settled, outcome)
            return results

        return run, errors, went_on

    @contextlib.contextmanager
    def blaming(self, mode, step, inputs):
        try:
            yield
        except AssertionError as error:
            given = {name: x.values for name, x in variables_of(inputs.a).items()}
            error.add_note(f"{mode}, in {step.source}\non {given}\nof the chain\n{self}")
            raise

    def run(self, transformed, *args):
        """The results of the traced chain; or if it raises as it runs, those with no checks."""
        self.raised = None
        for checks in contextlib.nullcontext(), xjax.debug.unchecked():
            run, errors, went_on = self.traceable()
            try:
                with checks:
                    return jax.block_until_ready(transformed(run)(*args)), errors, went_on
            except jax.errors.JaxRuntimeError as error:
                assert self.raised is None and "callback" in str(error).lower(), error
                self.raised = error

    def check_accounted_for(self, verdicts):
        """A program may raise only if NumPy does at some step, or if its integers overflow."""
        # A step that meets its second fault while it is traced has left a check for the first.
        has_cause = any(x.endswith(("as it runs", "first of two faults")) for x in verdicts)
        assert has_cause or not self.raised, f"{self.raised}\nfor no cause, in\n{self}"

    def judge(self, mode, start, outcomes, went_on, tangents=None):
        verdicts = []
        inputs, tangent = self.inputs._replace(a=start), tangents and tangents[0]
        for i, (step, outcome) in enumerate(zip(self.steps, map(on_host, outcomes), strict=True)):
            with self.blaming(mode, step, inputs):
                verdict = judge(step, inputs, outcome, raised=self.raised)
                if tangents and verdict == "agrees":
                    judge_tangent(step, inputs, tangent, outcome, tangents[i + 1])
            verdicts.append(verdict)
            if went_on[i]:
                inputs, tangent = inputs._replace(a=outcome), tangents and tangents[i + 1]
        self.tally.update(verdicts)
        return verdicts

    def check(self, mode):
        self.raised = None
        getattr(self, f"check_{mode}")()

    def check_eager(self):
        self.judge("eager", self.inputs.a, self.eager, list(map(can_go_on, self.eager)))
        for step, outcome in zip(self.steps, self.eager, strict=True):
            # Labels and dates may stay on the host, and so may the fill value of an empty array.
            if isinstance(outcome, Exception) or re.search(
                "idxm|reindex|align|resample|combine|interp\\(", step.source
            ):
                continue
            held = [variable.data for variable in variables_of(outcome).values()]
            is_held = any(
                isinstance(x, jax.Array) or x.dtype.kind in "mMO" or not x.size for x in held
            )
            # With no two labels to subtract, xarray multiplies the data by an array of objects.
            kind, size = self.description["labels"][0], self.description["shape"][0]
            has_no_steps = kind == "stacked" or (kind == "cftime" and size < 2)
            is_held |= "integrate" in step.source and has_no_steps
            assert is_held, f"{step.source} left JAX in\n{self}"

    def check_jit(self):
        results, errors, went_on = self.run(jax.jit, *self.inputs)
        self.check_accounted_for(self.judge("jit", self.inputs.a, merged(errors, results), went_on))

    def check_traceable(self):
        """Proxies change nothing for xarray's own operations."""
        results, errors, went_on = self.run(lambda f: jax.jit(xjax.traceable(f)), *self.inputs)
        verdicts = self.judge("traceable", self.inputs.a, merged(errors, results), went_on)
        self.check_accounted_for(verdicts)

    def check_sharded(self):
        """Each step gets its input cut over a mesh. The seed picks that, and what to check."""
        rng = random.Random(repr(self))
        shape, names = rng.choice(MESHES)
        devices = np.reshape(jax.devices("cpu")[: np.prod(shape)], shape)
        mesh, context = jax.sharding.Mesh(devices, names), contextlib.nullcontext()
        if rng.random() < 0.5 and HAS_TYPED_MESHES:
            kinds = (jax.sharding.AxisType.Explicit,) * len(shape)
            context = jax.set_mesh(mesh := jax.sharding.Mesh(devices, names, axis_types=kinds))
        if not HAS_TYPED_MESHES and any(isinstance(x, Exception) for x in self.eager):
            return self.check_jit()  # after an error on several devices, JAX 0.4 cannot use them
        twin = copy.copy(self)
        twin.steps = [x._replace(source=f"(lambda a: {x.source} )(sharded(a))") for x in self.steps]
        with context, setting(MESH, mesh):
            twin.check(rng.choice(["jit", "jit", "grad"]))

    def check_vmap(self):
        other = objects.make(**self.description | {"seed": self.description["seed"] + 1000})
        members = [self.inputs.a, other]
        batch = xr.concat(members, "member", data_vars="all", coords="minimal", compat="override")
        mapped = self.run(lambda f: jax.jit(xjax.vmap(f, "member")), batch, *self.inputs[1:])
        results, errors, went_on, verdicts = jax.device_get(mapped[0]), *mapped[1:], []
        for i in range(len(members)):
            member = batch.isel(member=i)  # whose dims, in a Dataset, may be in another order
            own = [x if x is None else x.isel(member=i, missing_dims="ignore") for x in results]
            verdicts += self.judge("vmap", member, merged(errors, own), went_on)
        self.check_accounted_for(verdicts)

    @xjax.debug.unchecked()  # so that the steps after a fault are compared too
    def check_dynamic(self):
        """Under a sequence of labels, one function gives what a new `jax.jit` gives for each."""
        first, rest = self.inputs.a, self.inputs[1:]

        def run(*inputs):
            traceable, raised, _ = self.traceable()
            results = traceable(*inputs)
            # xarray cannot broadcast a categorical coord, unless it is dynamic.
            trips = any("Invalid array type: <class 'pandas" in str(x) for x in raised)
            errors = [type(x).__name__ for x in raised]
            return results, xr.DataArray(0, attrs={"errors": errors, "trips": trips})

        dynamic = xjax.jit(run, dynamic=list(first.dims))
        for change in ("none", self.change):
            start = objects.relabelled(first, change)
            (got, said), (want, expected) = (
                dynamic(start, *rest),
                jax.jit(lambda *x: run(*x))(start, *rest),
            )
            if expected.trips:
                return
            errors = [said.errors, expected.errors]
            if list(start.coords) != list(first.coords):
                # One trace serves both orders, and of two faults xarray meets the earlier first.
                errors = [[name == "NoneType" for name in each] for each in errors]
            for step, *pair in zip(self.steps, got, want, strict=True):
                with self.blaming(
                    f"dynamic, with labels {change}", step, self.inputs._replace(a=start)
                ):
                    assert errors[0] == errors[1], f"{said.errors}, not {expected.errors}"
                    assert_as_plain(*pair)

    @xjax.debug.unchecked()
    def check_export(self):
        """An export answers as `jax.jit` does, for its sample and for other labels, or refuses."""
        first, rest = self.inputs.a, self.inputs[1:]

        def run(*inputs):
            return self.traceable()[0](*inputs)

        with self.blaming("export", self.steps[-1], self.inputs):
            try:
                served = xjax.export(run, first, *rest, dynamic=list(first.dims))
            except xjax.errors.UnsupportedError as error:
                assert "export cannot store" in str(error), error
                self.tally["not exported"] += 1
                return
            for change in ("none", self.change):
                start = objects.relabelled(first, change)
                try:
                    got = served(start, *rest)
                except (ValueError, LookupError) as error:
                    assert change != "none", error
                    self.tally["not served"] += 1
                    continue
                for pair in zip(got, jax.jit(lambda *x: run(*x))(start, *rest), strict=True):
                    assert_as_plain(*pair)
                self.tally["served"] += 1

    def check_grad(self):
        """Each step alone, from the input that it had eagerly."""
        inputs = self.inputs
        for step, outcome in zip(self.steps, self.eager, strict=True):
            result = on_host(outcome)
            with self.blaming("grad", step, inputs):
                if judge(step, inputs, result) == "agrees":
                    self.tally[judge_gradient(step, inputs, result)] += 1
            if can_go_on(outcome):
                inputs = inputs._replace(a=result)

    def check_blocks(self):
        """Each step alone, from the input that it had eagerly, in chunks that the seed picks."""
        rng, inputs = random.Random(repr(self)), self.inputs
        for step, outcome in zip(self.steps, self.eager, strict=True):
            result = on_host(outcome)
            if isinstance(result, xr.DataArray | xr.Dataset):
                with self.blaming("blocks", step, inputs):
                    self.tally.update(check_in_blocks(step, inputs, result, rng))
            if can_go_on(outcome):
                inputs = inputs._replace(a=result)

    def check_gaps(self):
        with (
            with_x64(True),
            xjax.debug.unchecked(),
            self.blaming("gaps", self.steps[-1], self.inputs),
        ):
            self.tally[check_through_gaps(self)] += 1

    def check_jvp(self):
        start, rng = self.inputs.a, np.random.default_rng(0)
        if not any(map(is_inexact, variables_of(start).values())):
            return self.check_jit()  # integers have no derivative
        direction = map_data(lambda x: rng.normal(size=x.shape).astype(x.dtype), start)

        def differentiate(run, a, direction, *rest):
            tangent = jax.tree.map(without_integers, direction)
            results, tangents = jax.jvp(lambda a: run(a, *rest), (a,), (tangent,))
            return results, [tangents_only(*pair) for pair in zip(results, tangents, strict=True)]

        (results, tangents), errors, went_on = self.run(
            lambda f: jax.jit(functools.partial(differentiate, f)),
            start,
            direction,
            *self.inputs[1:],
        )
        tangents = [direction, *map(on_host, tangents)]
        self.check_accounted_for(
            self.judge("jvp", start, merged(errors, results), went_on, tangents)
        )


def assert_as_plain(got, want):
    assert not (difference := xjax.tree.diff(got, want)), difference
    for mine, theirs in zip(*map(jax.tree.leaves, (got, want)), strict=True):
        # XLA may round otherwise when it folds the labels in as constants.
        mine, theirs = in_64_bits(np.asarray(mine)), in_64_bits(np.asarray(theirs))
        size = abs(theirs[np.isfinite(theirs)] * 1.0).max(initial=0)
        tolerance = 8 * resolution(*jax.tree.leaves(want)) * is_inexact(theirs)
        np.testing.assert_allclose(mine * 1, theirs * 1, rtol=tolerance, atol=tolerance * size)


def merged(errors, results):
    return [error or result for error, result in zip(errors, results, strict=True)]


def without_integers(leaf):
    return leaf if is_inexact(leaf) else np.zeros(leaf.shape, jax.dtypes.float0)
