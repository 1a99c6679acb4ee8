"""Running a compiled function on one block, and the graph that does so for them all."""

import collections
import contextlib
import dataclasses
import functools
import uuid
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TypeAlias

import dask
import dask.array
import jax
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArrayBlockwiseDep

from xjax._base.types import Dims, PyTree
from xjax._boundary.describe import label_text
from xjax._boundary.objects import Skeleton, take_objects
from xjax._dask.cutting import Argument, Cutting, Region
from xjax._jax.arrays import is_jax, is_numeric
from xjax._transforms.jit import Jitted

Lazy: TypeAlias = dask.array.Array | Delayed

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


class BlockFunction:
    """A function that is compiled for blocks. A worker keeps one copy, however often it arrives."""

    def __init__(self, f: Callable[..., PyTree], dims: Dims, token: str | None = None) -> None:
        self._recipe = f, dims, token or uuid.uuid4().hex

        def on_block(skeleton: _Constant, items: list[PyTree]) -> PyTree:
            assert isinstance(skeleton.value, Skeleton)
            return f(*skeleton.value.rebuild(x.value if type(x) is _Constant else x for x in items))

        on_block.__name__ = self.name = getattr(f, "__name__", "f")
        self.function, self.jitted = on_block, Jitted(on_block, dims, {})

    def __reduce__(self) -> tuple[Callable[..., "BlockFunction"], tuple[object, ...]]:
        return _arrived, self._recipe


_by_token: collections.OrderedDict[str, BlockFunction] = collections.OrderedDict()


def _arrived(f: Callable[..., PyTree], dims: Dims, token: str) -> BlockFunction:
    program = _by_token.setdefault(token, BlockFunction(f, dims, token))
    if len(_by_token) > _MOST_KEPT:
        _by_token.popitem(last=False)
    return program


# Only a function that the user has jitted is kept from call to call. With any other, they would not
# expect what it closes over to be read once and for all.
_kept_program = functools.lru_cache(_MOST_KEPT)(BlockFunction)


class Job:
    """One call: the function, and all of its arguments but the data that dask streams."""

    def __init__(self, f: Callable[..., PyTree], args: Sequence[PyTree], cutting: Cutting) -> None:
        self.cuts = cutting.cuts
        self.program = (_kept_program if isinstance(f, Jitted) else BlockFunction)(
            f, tuple(self.cuts)
        )
        self.skeleton = _Constant(take_objects(args)[1], Skeleton)
        self.items = list(map(_for_jit, cutting.items))
        self._on_device: list[PyTree] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_on_device": None}

    def region(self, block: Sequence[int]) -> Region:
        """That of one block."""
        return {dim: (i, i) for dim, i in zip(self.cuts, block, strict=True)}

    def windows(self, region: Region) -> dict[Hashable, slice]:
        """The cells that the function gets for a region."""
        return {dim: cut.window(*region[dim]) for dim, cut in self.cuts.items()}

    def labels(self, dim: Hashable) -> xr.DataArray | None:
        """The labels of a dim that is cut, if it has any. Windows count along these."""
        having = (x.rest for x in self.items if isinstance(x, Argument) and dim in x.rest.xindexes)
        return next((rest[dim] for rest in having), None)

    def own_cells(self, region: Region, dim: Hashable) -> slice:
        """Where a region's own cells are among those labels."""
        start, own = self.cuts[dim].window(*region[dim]).start, self.cuts[dim].own(*region[dim])
        return slice(start + own.start, start + own.stop)

    def arguments(self, region: Region, arrays: Sequence[np.ndarray] | None) -> list[PyTree]:
        """The objects and other leaves of the arguments. With no arrays they are only shapes."""
        if arrays is not None and self._on_device is None:
            dims = list(self.cuts)
            self._on_device = [x.on_device(dims) if type(x) is Argument else x for x in self.items]
        items = self.items if arrays is None else self._on_device or []
        windows, in_turn = self.windows(region), None if arrays is None else iter(arrays)
        return [x.block(windows, in_turn) if type(x) is Argument else x for x in items]

    def describe(self, region: Region) -> str:
        """A region in words."""
        words = []
        for dim, cut in self.cuts.items():
            if (labels := self.labels(dim)) is None:
                words.append(f"{dim}[{cut.edges[region[dim][0]]}:{cut.edges[region[dim][1] + 1]}]")
            else:
                first, last = map(label_text, labels.values[self.own_cells(region, dim)][[0, -1]])
                words.append(f"{dim} from {first} to {last}")
        return ", ".join(words) or "all the data"

    @contextlib.contextmanager
    def naming(self, region: Region) -> Iterator[None]:
        """Note on any error which block it is in."""
        try:
            yield
        except Exception as error:
            error.add_note(f"This is in the block with {self.describe(region)}.")
            raise

    def run(self, region: Region, arrays: Sequence[np.ndarray] | None) -> PyTree:
        """The function's result. With no arrays it has only labels and shapes."""
        jitted, items = self.program.jitted, self.arguments(region, arrays)
        if arrays is None:
            return jitted.eval_shape(self.skeleton, items)
        return jax.block_until_ready(jitted(self.skeleton, items))


class _Position(ArrayBlockwiseDep):
    """Gives each task of a layer the position of its block."""

    def __getitem__(self, block: tuple[int, ...]) -> tuple[int, ...]:
        return block


def _run_block(task: Callable[..., object], block: tuple[int, ...], *nested: PyTree) -> object:
    """dask puts an array in a list for each of its axes that is not cut."""
    arrays = []
    for array in nested:
        while isinstance(array, list):
            (array,) = array
        arrays.append(array)
    return task(block, arrays)


def unique_name(title: str) -> str:
    """A key for a layer of the graph. The dashboard shows its title."""
    return f"{title}-{uuid.uuid4().hex}"


def with_layer(
    name: str, tasks: Mapping[Hashable, object], needs: Sequence[Lazy]
) -> HighLevelGraph:
    """The graph of some collections, with one more layer."""
    return HighLevelGraph.from_collections(name, tasks, needs)  # type: ignore[arg-type, unused-ignore]


def as_node(title: str, computation: object, needs: Sequence[Lazy] = ()) -> Delayed:
    """A value or a task as one node of the graph, which goes once to each worker that needs it."""
    name = unique_name(title)
    return Delayed(name, with_layer(name, {name: computation}, needs))


def for_each_block(task: Delayed, cutting: Cutting, title: str) -> dask.array.Array:
    """An array with one chunk for each block, which is what `task(block, arrays)` gives for it."""
    axes = {dim: f"cut{i}" for i, dim in enumerate(cutting.cuts)}
    position = _Position(tuple((1,) * cut.blocks for cut in cutting.cuts.values()))
    operands: list[object] = [task, None, position, tuple(axes.values())]
    for i, (dims, array) in enumerate(cutting.arrays):
        operands += array, tuple(axes.get(dim, f"whole{i}_{k}") for k, dim in enumerate(dims))
    return dask.array.blockwise(
        _run_block,
        tuple(axes.values()),
        *operands,
        name=unique_name(title),
        adjust_chunks=dict.fromkeys(axes.values(), 1),
        align_arrays=False,
        meta=np.empty((0,) * len(axes), object),
    )
