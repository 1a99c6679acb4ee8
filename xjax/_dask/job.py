"""Running a compiled function on one block.

A job is fixed when it is made. The function is then traced and lowered for each kind of block, so a
task in this process runs none of the user's code. Another process gets the function as it was
pickled then, traces it under the same settings, and checks that it has found the same numbers.
"""

import collections
import contextlib
import dataclasses
import functools
import pickle
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import cloudpickle
import jax
import numpy as np
import pandas as pd

from xjax._base.context import setting
from xjax._base.errors import XjaxError
from xjax._base.types import Dims, PyTree
from xjax._boundary.describe import label_text
from xjax._boundary.flat import Flat, Key
from xjax._boundary.labels import split
from xjax._boundary.loading import Reads, current_reads
from xjax._boundary.objects import Skeleton, is_xarray, take_objects
from xjax._dask import constants
from xjax._dask.cutting import Argument, Cutting, Region
from xjax._dask.steps import Step, Steps, steps_of
from xjax._jax.arrays import is_jax, is_numeric
from xjax._jax.releases import with_x64
from xjax._kernels.checks import are_checks_off, unchecked
from xjax._transforms.jit import Jitted
from xjax._xarray.parts import disassemble

_MOST_KEPT = 16


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Constant:
    """An argument that is part of the program, such as the length of a window."""

    value: object
    kind: type


def _for_jit(item: PyTree) -> PyTree:
    is_array = is_jax(item) or is_numeric(getattr(item, "dtype", None))
    is_data = is_array or isinstance(item, Argument | float | complex)
    return item if is_data else _Constant(item, type(item))


class Settings(NamedTuple):
    """Those that shape a program. Each thread has its own, and so has each worker."""

    is_x64: bool
    generator: str
    is_generator_partitionable: bool
    precision: str | None
    is_unchecked: bool

    @classmethod
    def now(cls) -> "Settings":
        names = "enable_x64 default_prng_impl threefry_partitionable default_matmul_precision"
        is_x64, generator, parts, precision = (
            getattr(jax.config, f"jax_{x}") for x in names.split()
        )
        return cls(is_x64, generator, parts, precision, are_checks_off())

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        with (
            with_x64(self.is_x64),
            jax.default_prng_impl(self.generator),
            jax.threefry_partitionable(self.is_generator_partitionable),
            jax.default_matmul_precision(self.precision),
            unchecked() if self.is_unchecked else contextlib.nullcontext(),
        ):
            yield


class Result(Flat):
    """What the function has returned."""

    def __init__(self, tree: PyTree, computed: Mapping[Key, np.dtype] | None = None) -> None:
        super().__init__(tree)
        # The arrays that the program computes, with their dtypes in it. The rest are labels.
        self.computed = computed or {
            self.leaves[key]: array.dtype
            for key, array in self.arrays.items()
            if not isinstance(array, np.ndarray | np.generic)
        }

    def name_of(self, key: Key) -> str:
        """How a message names one of its variables."""
        path, name = key
        if path not in self.objects:
            return f"result{path}"
        return self.objects[path].title(name) + (f" in result{path}" if path else "")


class _Program:
    """One trace of the function, which serves all blocks of a kind."""

    def __init__(self, stage: PyTree, items: Sequence[PyTree], results: Sequence[Key]) -> None:
        self._stage, self._lock = stage, threading.Lock()
        self.steps, self.has_effects = steps_of(stage), bool(stage.jaxpr.effects)
        self.outputs = dict(zip(results, self.steps.outputs, strict=True))
        with setting(current_reads, Reads({}, is_abstract=True)):
            self.dims_of_inputs = list(_dims_of_leaves(items))

    @functools.cached_property
    def _fixed(self) -> tuple[PyTree, np.ndarray]:
        # A lowered program has copies of its constants, which no later write reaches.
        return self._stage.lower(), constants.totals(constants.of_program(self.steps))

    def fix(self, feeds: Sequence[np.ndarray]) -> np.ndarray:
        """Lower it now. The totals of its numbers tell if another process has traced the same."""
        return np.concatenate([self._fixed[1], constants.totals(feeds)])

    @functools.cached_property
    def _compiled(self) -> Callable[..., PyTree]:
        return self._fixed[0].compile()

    def __call__(self, *args: PyTree) -> PyTree:
        with self._lock:
            compiled = self._compiled
        return jax.block_until_ready(compiled(*args))


class Traced(NamedTuple):
    """The trace of one region."""

    program: _Program
    # The numbers that come from the region's labels, which are the program's first inputs.
    feeds: Sequence[np.ndarray]
    result: Result

    @property
    def outputs(self) -> Mapping[Key, Step]:
        """The step that gives each array of the result."""
        return self.program.outputs

    @property
    def steps(self) -> Steps:
        """Those of its program."""
        return self.program.steps

    def axes_of(self, dim: Hashable) -> dict[int, int]:
        """The axis of a dim, in each input that has it."""
        numbered = enumerate(self.program.dims_of_inputs, len(self.feeds))
        return {number: dims.index(dim) for number, dims in numbered if dim in dims}


def _dims_of_leaves(items: Sequence[PyTree]) -> Iterator[Dims]:
    for item in items:
        if is_xarray(item):
            parts = disassemble(item)
            yield from (parts.variables[name].dims for name in split(parts)[1].leaf_names)
        elif type(item) is not _Constant:
            yield ()


class BlockFunction:
    """A function that is compiled for blocks. A worker keeps one copy, however often it arrives."""

    def __init__(self, f: Callable[..., PyTree], dims: Dims) -> None:
        def on_block(skeleton: _Constant, items: list[PyTree]) -> PyTree:
            assert isinstance(skeleton.value, Skeleton)
            return f(*skeleton.value.rebuild(x.value if type(x) is _Constant else x for x in items))

        on_block.__name__ = self.name = getattr(f, "__name__", "f")
        self._jitted, self._programs = Jitted(on_block, dims, {}), dict[int, _Program]()
        # The seams that have been through a trial, each with its programs.
        self.tried: set[tuple[int, tuple[_Program, ...]]] = set()
        self._token = uuid.uuid4().hex
        self._pickled: bytes | Exception
        try:
            self._pickled = cloudpickle.dumps((f, dims))
        except Exception as error:  # it is raised if the function has to travel
            self._pickled = error

    def __reduce__(self) -> tuple[Callable[..., "BlockFunction"], tuple[object, ...]]:
        if isinstance(self._pickled, Exception):
            raise self._pickled
        return _arrived, (self._pickled, self._token)

    def trace(self, skeleton: _Constant, items: list[PyTree]) -> Traced:
        """Its trace for some arguments, whose data need be no more than shapes."""
        stage = self._jitted.trace(skeleton, items)
        result = Result(tree := stage.out_info)
        # The program keeps the stage, and with it the jaxpr, so no other can get this id.
        if (program := self._programs.get(id(stage.jaxpr.jaxpr))) is None:
            keys = {id(array): result.leaves[key] for key, array in result.arrays.items()}
            in_order = (keys.get(id(leaf)) for leaf in jax.tree.leaves(tree))
            program = _Program(stage, items, [x for x in in_order if x and x in result.computed])
            program = self._programs.setdefault(id(stage.jaxpr.jaxpr), program)
        return Traced(program, getattr(stage, "feeds", ()), result)


_by_token: collections.OrderedDict[str, BlockFunction] = collections.OrderedDict()


def _arrived(pickled: bytes, token: str) -> BlockFunction:
    if (function := _by_token.get(token)) is None:
        function = BlockFunction(*pickle.loads(pickled))
        function._token = token
        function = _by_token.setdefault(token, function)
    if len(_by_token) > _MOST_KEPT:
        _by_token.popitem(last=False)
    return function


_kept = functools.lru_cache(_MOST_KEPT)(BlockFunction)


def block_function(f: Callable[..., PyTree], dims: Dims) -> BlockFunction:
    """`f` for blocks along `dims`.

    Only a function that the user has jitted is kept from call to call. With any other, they would
    not expect what it closes over to be read once and for all.
    """
    return (_kept if isinstance(f, Jitted) else BlockFunction)(f, dims)


def needing_all(dim: Hashable) -> str:
    """The ways to run a function that needs all of a dim."""
    return (
        f"Pass obj.chunk({{{dim!r}: -1}}), and chunk another dim. If it needs only a total or a "
        "climatology, get that from xjax.dask.sum_blocks first, and pass it as an argument."
    )


class Job:
    """One call: the function, and all of its arguments but the data that dask streams."""

    def __init__(self, function: BlockFunction, args: Sequence[PyTree], cutting: Cutting) -> None:
        self.function, self.cuts, self.settings = function, cutting.cuts, Settings.now()
        self._skeleton = _Constant(take_objects(args)[1], Skeleton)
        self._items = list(map(_for_jit, cutting.items))
        self.streamed_bytes = sum(each.nbytes for each in cutting.streamed)
        # All three are by the region's items. The totals are what another process must find.
        self._traces: dict[Hashable, Traced] = {}
        self._programs: dict[Hashable, _Program] = {}
        self._totals: dict[Hashable, np.ndarray] = {}
        self._on_device: list[PyTree] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_traces": {}, "_programs": {}, "_on_device": None}

    def region(self, block: Sequence[int]) -> Region:
        """That of one block."""
        return {dim: (i, i) for dim, i in zip(self.cuts, block, strict=True)}

    def regions(self) -> Iterator[Region]:
        """That of each block."""
        return map(self.region, np.ndindex(*(cut.blocks for cut in self.cuts.values())))

    def windows(self, region: Region) -> dict[Hashable, slice]:
        """The cells that the function gets for a region."""
        return {dim: cut.window(*region[dim]) for dim, cut in self.cuts.items()}

    def labels(self, dim: Hashable) -> pd.Index | None:
        """The labels of a dim that is cut, if it has any. Windows count along these."""
        all_indexes = (disassemble(x.rest).indexes for x in self._items if isinstance(x, Argument))
        return next((each[dim].to_pandas_index() for each in all_indexes if dim in each), None)

    def describe(self, region: Region) -> str:
        """A region in words."""
        words = []
        for dim, cut in self.cuts.items():
            if (labels := self.labels(dim)) is None:
                words.append(f"{dim}[{cut.edges[region[dim][0]]}:{cut.edges[region[dim][1] + 1]}]")
            else:
                own = labels[cut.window(*region[dim])][cut.own(*region[dim])]
                first, last = map(label_text, own.values[[0, -1]])
                words.append(f"{dim} from {first} to {last}")
        return ", ".join(words) or "all the data"

    def refusal(self, dim: Hashable, finding: str, fix: str | None = None) -> XjaxError:
        """The error for a function that cannot be run on blocks of `dim`."""
        fix = fix or (
            f"{needing_all(dim)} If it reads only neighbouring cells, say how many, as in "
            f"overlap={{{dim!r}: {max(2 * self.cuts[dim].halo, 1)}}}."
        )
        return XjaxError(f"{self.function.name} cannot run on blocks of {dim!r}: {finding}.\n{fix}")

    @contextlib.contextmanager
    def _naming(self, region: Region) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            error.add_note(f"This is in the block with {self.describe(region)}.")
            raise

    def _arguments(self, region: Region, arrays: Sequence[np.ndarray] | None) -> list[PyTree]:
        """The objects and other leaves of the arguments. With no arrays they are only shapes."""
        if arrays is not None and self._on_device is None:
            dims = list(self.cuts)
            self._on_device = [x.on_device(dims) if type(x) is Argument else x for x in self._items]
        items = self._items if arrays is None else self._on_device or []
        windows, in_turn = self.windows(region), None if arrays is None else iter(arrays)
        return [x.block(windows, in_turn) if type(x) is Argument else x for x in items]

    def trace(self, region: Region) -> Traced:
        """The function's trace on a region, for which no data is read."""
        if (key := tuple(region.items())) not in self._traces:
            with self._naming(region):
                self._traces[key] = self.function.trace(
                    self._skeleton, self._arguments(region, None)
                )
        return self._traces[key]

    def fix(self, regions: Iterable[Region]) -> None:
        """Lower the programs of all the regions that will be run."""
        for region in regions:
            key, traced = tuple(region.items()), self.trace(region)
            self._programs[key] = traced.program
            self._totals[key] = traced.program.fix(traced.feeds)
        self._traces.clear()

    def program(self, region: Region) -> _Program:
        """That of a region. Another process has to trace it again."""
        if (key := tuple(region.items())) not in self._programs:
            traced = self.function.trace(self._skeleton, self._arguments(region, None))
            found, wanted = traced.program.fix(traced.feeds), self._totals[key]
            if found.shape != wanted.shape or not np.allclose(found, wanted, 1e-6, 0):
                raise XjaxError(
                    f"In this worker, {self.function.name} computes with other numbers than it did "
                    "where it was called. It may read a global of a module.\nPass that as an "
                    "argument, and give the workers the versions of xjax and JAX that you have."
                )
            self._programs[key] = traced.program
        return self._programs[key]

    def run(self, region: Region, arrays: Sequence[np.ndarray]) -> Result:
        """The function's result on a region."""
        with self._naming(region), self.settings.applied():
            return Result(self.program(region)(self._skeleton, self._arguments(region, arrays)))
