"""The program of an export: the StableHLO that `jax.export` makes, and how to call it.

JAX's own `serialize` wraps the same bytes in a format that JAX reads for only six months. StableHLO
is kept readable for five years, so the file holds that, with the few facts about it as JSON.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn

import jax
import jax.numpy as jnp

from xjax._base.errors import FormatError, UnsupportedError, XjaxError, import_extra
from xjax._base.types import PyTree
from xjax._formats.reading import Tree, dtype_name, parse_dtype
from xjax._jax.arrays import canonical, is_numeric

Shapes = Sequence[jax.ShapeDtypeStruct]

_GENERATORS = "threefry2x32", "rbg", "unsafe_rbg"
# The public fields of JAX's `Exported` that belong to its module.
_FIELDS = (
    "platforms",
    "nr_devices",
    "calling_convention_version",
    "module_kept_var_idx",
    "uses_global_constants",
)


def _jax_export() -> PyTree:
    return import_extra("jax.export", extra="export", package="absl-py")


def _key_dtypes() -> dict[str, PyTree]:
    return {x: jax.eval_shape(lambda x=x: jax.random.key(0, impl=x)).dtype for x in _GENERATORS}


def _encode_shape(aval: PyTree) -> Tree:
    if not jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key):
        return [dtype_name(aval.dtype, spelled=True), list(aval.shape)]
    for name, dtype in _key_dtypes().items():
        if dtype == aval.dtype:
            return [name, list(aval.shape)]
    raise UnsupportedError(f"export cannot store a {aval.dtype}.\nPass jax.random.key_data of it.")


def _decode_shape(name: str, shape: Sequence[int]) -> jax.ShapeDtypeStruct:
    dtype = _key_dtypes()[name] if name in _GENERATORS else parse_dtype(name, "the program")
    return jax.ShapeDtypeStruct(tuple(shape), dtype)


@contextlib.contextmanager
def _without_folders() -> Iterator[None]:
    """A program says where its steps were written. The folders are not for others to see."""
    option = "jax_hlo_source_file_canonicalization_regex"
    before = getattr(jax.config, option)
    jax.config.update(option, r".*[/\\]")
    try:
        yield
    finally:
        jax.config.update(option, before)


def encode_program(
    flat: Callable[..., Sequence[jax.Array]],
    avals: Sequence[PyTree],
    platforms: Sequence[str] | None,
) -> tuple[Tree, bytes]:
    """The facts and the StableHLO of a function from arrays to a list of arrays."""
    shapes = [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in avals]
    try:
        with _without_folders():
            program = _jax_export().export(jax.jit(flat), platforms=platforms)(*shapes)
    except NotImplementedError as error:
        if "callback" not in str(error):
            raise
        raise UnsupportedError(
            "export cannot store a function that calls Python as it runs, as xjax.callback and "
            "jax.debug.print do.\nDo that step before or after the call."
        ) from error
    facts = {"jax": jax.__version__} | {name: getattr(program, name) for name in _FIELDS}
    facts["inputs"] = list(map(_encode_shape, program.in_avals))
    facts["outputs"] = list(map(_encode_shape, program.out_avals))
    return facts, program.mlir_module_serialized


class Signature(NamedTuple):
    """The facts about a program."""

    inputs: Shapes
    outputs: Shapes
    fields: dict[str, PyTree]
    jax_version: str

    @classmethod
    def decoded(cls, facts: Tree) -> "Signature":
        """The reverse of `encode_program`'s first result."""
        ends = ([_decode_shape(*each) for each in facts[end]] for end in ("inputs", "outputs"))
        fields = {k: tuple(x) if isinstance(x := facts[k], list) else x for k in _FIELDS}
        return cls(next(ends), next(ends), fields, str(facts["jax"]))


def _no_gradient(*_: object) -> NoReturn:
    raise UnsupportedError("An export has no gradient.\nExport a function that takes the gradient.")


def loaded_program(signature: Signature, module: bytes) -> Callable[..., Sequence[jax.Array]]:
    """The jitted function that runs a stored program."""
    inputs, outputs, fields, version = signature
    if any(is_numeric(x.dtype) and canonical(x.dtype) != x.dtype for x in (*inputs, *outputs)):
        raise XjaxError(
            "The function was exported with 64 bits.\nTurn them on before it is loaded, with "
            "jax.config.update('jax_enable_x64', True)."
        )

    def stand_in(*_: jax.Array) -> list[jax.Array]:
        return [jnp.zeros(each.shape, each.dtype) for each in outputs]

    # JAX has no public way to make an `Exported` but to export a function.
    shell = _jax_export().export(jax.jit(stand_in))(*inputs)
    program = dataclasses.replace(shell, fun_name="export", mlir_module_serialized=module, **fields)
    try:
        program.mlir_module()
    except Exception as error:  # its parser raises whatever it runs into
        raise FormatError(
            f"JAX {jax.__version__} cannot read the program, which JAX {version[:20]} wrote.\nIf "
            "that one is newer, upgrade JAX."
        ) from error
    call = jax.custom_jvp(program.call)
    call.defjvp(_no_gradient)
    return jax.jit(call)
