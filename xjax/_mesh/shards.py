"""How an axis is cut among devices, and the ways in which their blocks can talk.

This is for the code that each device runs on its own block. All devices run one program, so what
differs between them is worked out on the host as a table with a row for each block, and a device
picks its own row. If the count of blocks does not divide an axis, XLA pads the last ones.
"""

import collections
import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

# Each round of an exchange waits for the network once. With more, one all-to-all is quicker.
_MOST_ROUNDS = 16


def picked(values: jax.Array, positions: jax.Array, axis: int, fill: ArrayLike) -> jax.Array:
    """The cells at some positions along `axis`, and `fill` for a position of -1."""
    cells = jnp.take(values, positions, axis, mode="clip")
    is_used = (positions >= 0).reshape(positions.shape + (1,) * (values.ndim - axis - 1))
    return jnp.where(is_used, cells, jnp.asarray(fill).astype(values.dtype))


@dataclasses.dataclass(frozen=True)
class ShardedAxis:
    """One axis of a kernel's operands and results, cut into blocks."""

    # The sizes of all the axes of the mesh, and those that this axis is cut over, major first.
    mesh: Mapping[str, int]
    names: tuple[str, ...]
    # The arrays that have one of these sizes along the axis are cut. Each device has all of others.
    sizes: frozenset[int]

    @property
    def count(self) -> int:
        """How many blocks there are."""
        return math.prod(self.mesh[name] for name in self.names)

    def cells(self, size: int) -> np.ndarray:
        """For each block of an array, the positions that it holds. Those of the padding are -1."""
        if size not in self.sizes:
            return np.tile(np.arange(size), (self.count, 1))
        positions = np.arange(self.count * -(-size // self.count)).reshape(self.count, -1)
        return np.where(positions < size, positions, -1)

    def own(self, table: np.ndarray) -> jax.Array:
        """This device's row of a table."""
        rows = jnp.asarray(table, bool if table.dtype == bool else jnp.int32)
        return lax.dynamic_index_in_dim(rows, lax.axis_index(self.names), keepdims=False)

    def padded(self, block: jax.Array, axis: int, size: int, fill: ArrayLike) -> jax.Array:
        """A block of an array of `size` cells, with `fill` in its padding."""
        is_real = self.cells(size) >= 0
        if is_real.all():
            return block
        mask = self.own(is_real).reshape(-1, *(1,) * (block.ndim - axis - 1))
        return jnp.where(mask, block, jnp.asarray(fill).astype(block.dtype))

    def sent(self, array: jax.Array, pairs: Iterable[tuple[int, int]]) -> jax.Array:
        """What arrives when the first block of each pair sends `array` to the second; else 0."""
        # `ppermute` numbers the devices in the order of the mesh, whatever order it is given.
        devices = np.arange(math.prod(self.mesh.values())).reshape(*self.mesh.values())
        places = [list(self.mesh).index(name) for name in self.names]
        by_block = np.moveaxis(devices, places, range(len(places))).reshape(self.count, -1).tolist()
        routes = [route for a, b in pairs for route in zip(by_block[a], by_block[b], strict=True)]
        return lax.ppermute(array, tuple(self.mesh), routes)


# For each of a kernel's axes that is cut, how.
Cuts = Mapping[int, ShardedAxis]


class _Round(NamedTuple):
    """Blocks that each send some cells to one other, all at once."""

    pairs: list[tuple[int, int]]
    # For each block, where the cells that it sends are.
    places: np.ndarray


def _first_holders(held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each position, the first block that holds it, and where in that block it is."""
    positions, first = np.unique(held, return_index=True)
    return np.divmod(first[positions >= 0], held.shape[1])


@dataclasses.dataclass(frozen=True)
class Exchange:
    """Brings each block the cells that it wants, and sends no others."""

    cut: ShardedAxis
    rounds: list[_Round]
    # For each block, where its wanted cells are among its own and those of each round; or -1.
    places: np.ndarray

    @classmethod
    def plan(cls, cut: ShardedAxis, held: np.ndarray, wanted: np.ndarray) -> "Exchange | None":
        """From a row of positions for each block. None if moving the cut would be cheaper."""
        holder, place = _first_holders(held)
        parcels = {}
        for block, (own, needed) in enumerate(zip(held, wanted, strict=True)):
            missing = np.setdiff1d(needed[needed >= 0], own)
            for source in np.unique(holder[missing]).tolist():
                parcels[source, block] = missing[holder[missing] == source]
        # A round takes as long as its largest parcel, so the large ones go together.
        schedule = collections.defaultdict[int, list[tuple[int, int]]](list)
        sending, taking = (collections.defaultdict[int, list[int]](list) for _ in range(2))
        for source, block in sorted(parcels, key=lambda pair: -len(parcels[pair])):
            free = set(range(_MOST_ROUNDS)).difference(sending[source], taking[block])
            if not free:
                return None
            schedule[min(free)].append((source, block))
            sending[source].append(min(free))
            taking[block].append(min(free))
        widths = [len(parcels[pairs[0]]) for pairs in schedule.values()]
        if sum(widths) > held.shape[1] + min(held.shape[1], wanted.shape[1]):
            return None

        rounds, pools = [], [held]
        for pairs, width in zip(schedule.values(), widths, strict=True):
            rounds.append(_Round(pairs, np.zeros((cut.count, width), int)))
            pools.append(np.full((cut.count, width), -1))
            for source, block in pairs:
                parcel = parcels[source, block]
                rounds[-1].places[source, : len(parcel)] = place[parcel]
                pools[-1][block, : len(parcel)] = parcel
        places = []
        for pool, needed in zip(np.concatenate(pools, 1), wanted, strict=True):
            order = np.argsort(pool)
            places.append(order[np.searchsorted(pool, needed, sorter=order)])
        return cls(cut, rounds, np.where(wanted >= 0, places, -1))

    def fetch(self, block: jax.Array, axis: int, fill: ArrayLike) -> jax.Array:
        """This device's wanted cells, with `fill` for a position of -1."""
        arrived = [
            self.cut.sent(jnp.take(block, self.cut.own(places), axis, mode="clip"), pairs)
            for pairs, places in self.rounds
        ]
        return picked(
            jnp.concatenate([block, *arrived], axis), self.cut.own(self.places), axis, fill
        )


def collected(
    cut: ShardedAxis, held: np.ndarray, wanted: np.ndarray, block: jax.Array, axis: int
) -> jax.Array:
    """The same few cells on every device. Each is a sum, to which only one block adds."""
    holder, place = _first_holders(held)
    places = np.where(holder[wanted] == np.arange(cut.count)[:, None], place[wanted], -1)
    # Adding -0 changes no number, where adding 0 would change -0.
    return lax.psum(picked(block, cut.own(places), axis, -0.0), cut.names).astype(block.dtype)
