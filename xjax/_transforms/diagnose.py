"""Saying what is wrong with the arguments of a jitted function."""

import sys
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import jax

from xjax._base.errors import MismatchWarning, RecompileWarning, suggestion, warn
from xjax._base.types import PyTree
from xjax._boundary.compare import findings
from xjax._boundary.objects import is_xarray, take_objects
from xjax._jax.arrays import is_jax, is_numeric
from xjax._transforms.signature import Arguments
from xjax._xarray.parts import disassemble

_RECOMPILES_BEFORE_WARNING = 3


def _is_array(leaf: object) -> bool:
    return is_jax(leaf) or is_numeric(getattr(leaf, "dtype", None))


class Diagnosis:
    """Watches the traces of one function."""

    def __init__(self, function: Callable[..., object], static: Arguments) -> None:
        self._name = getattr(function, "__name__", "The function")
        self._parameters, self._static = static.positional, static
        self._last_traced: dict[str, dict[str, PyTree]] = {}
        self._recompiles = 0

    def _by_name(self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> dict[str, PyTree]:
        names = [
            *self._parameters,
            *(f"args[{i}]" for i in range(len(self._parameters), len(args))),
        ]
        return {**dict(zip(names, args, strict=False)), **kwargs}

    def check_arrays(self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> None:
        """Raise for an argument that is neither static nor made of arrays."""
        for position, (name, value) in enumerate(self._by_name(args, kwargs).items()):
            by_position = position < len(args)
            if self._static.has(position, len(args)) if by_position else name in self._static.names:
                continue
            for keys, leaf in jax.tree_util.tree_flatten_with_path(value)[0]:
                if not (_is_array(leaf) or isinstance(leaf, int | float | complex)):
                    raise TypeError(
                        f"The argument {name}{jax.tree_util.keystr(keys)} of {self._name} is a "
                        f"{type(leaf).__name__}, not an array of numbers.\n{self._fix(name, value)}"
                    )

    def _fix(self, name: str, argument: PyTree) -> str:
        """What to do with an argument that holds something other than numbers."""
        if not any(map(_is_array, jax.tree.leaves(argument))):
            return (
                f"Make it static, with xjax.jit({self._name}, static_argnames={name!r}), or bind "
                "it with functools.partial. To choose a device, jax.device_put the data on it."
            )
        fix = (
            "It holds arrays too, so it cannot be static. Pass the arrays, and close over the rest."
        )
        if "equinox" in sys.modules:
            fix += (
                f" With Equinox, split it with `arrays, rest = eqx.partition({name}, "
                "eqx.is_array)`, and use eqx.combine(arrays, rest) inside the function."
            )
        return fix

    def check_dynamic(self, dynamic: Collection[Hashable], arguments: PyTree) -> None:
        """Warn of a name in `dynamic` that no argument has."""
        items = take_objects(arguments)[0] if dynamic else []
        all_parts = [disassemble(item) for item in items if is_xarray(item)]
        variables = [item for parts in all_parts for item in parts.variables.items()]
        known = {each for name, variable in variables for each in (name, *variable.dims)}
        for name in dynamic:
            if all_parts and name not in known:
                warn(
                    MismatchWarning,
                    f"dynamic={name!r} names no dim or coord of the arguments of {self._name}. "
                    + suggestion(name, sorted(x for x in known if isinstance(x, str))),
                )

    def note_read(self, name: Hashable, reader: str | None) -> None:
        """Warn once if a line that reads dynamic labels keeps causing new traces."""
        if reader is None:
            return
        self._recompiles += 1
        if self._recompiles == _RECOMPILES_BEFORE_WARNING:
            warn(
                RecompileWarning,
                f"{self._name} has recompiled {self._recompiles} times because labels changed.\n"
                f"  {name!r} is dynamic, but the trace depends on its values: {reader}\n"
                "To compile once, compute with xarray objects or .data, not .values; select by "
                "position; and choose with xr.where, not `if`. Or do that step before the call.",
            )

    def note_trace(self, args: Sequence[PyTree], kwargs: Mapping[str, PyTree]) -> None:
        """Warn once if labels alone keep causing new traces."""
        if self._recompiles >= _RECOMPILES_BEFORE_WARNING:
            return
        # Only shapes are kept, since a tracer must not outlive its trace.
        now = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype) if is_jax(x) else x,
            self._by_name(args, kwargs),
        )
        shapes = repr(jax.tree.leaves(now))
        before, self._last_traced[shapes] = self._last_traced.get(shapes), now
        if before is None or before.keys() != now.keys():
            return
        found = [each for name in now for each in findings(before[name], now[name], name)]
        if not found or not all(each.in_labels for each in found):
            return
        self._recompiles += 1
        if self._recompiles == _RECOMPILES_BEFORE_WARNING:
            self._last_traced.clear()
            names = tuple(dict.fromkeys(each.difference.dynamic for each in found))
            dynamic = tuple(name for name in names if name is not None)
            shown = dynamic[0] if len(dynamic) == 1 else dynamic
            fixes = [f"pass dynamic={shown!r} to xjax.jit"] if dynamic else []
            if None in names:
                fixes.append(
                    "give every call the same attrs, names and order (obj.attrs = {} drops attrs)"
                )
            warn(
                RecompileWarning,
                f"{self._name} has recompiled {self._recompiles} times because labels changed.\n"
                + "".join(f"  {each}\n" for each in found[:5])
                + f"To compile once, {', and '.join(fixes)}.",
            )
