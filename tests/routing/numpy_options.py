# ruff: noqa: E501
"""Calls of NumPy's functions, made from their signatures.

Each starts from a plain call in `test_numpy_api.CALLS`. One parameter at a time then gets each of
the values that are listed here for its name, once by keyword and once by position.
"""

import ast
import inspect
import re
from typing import NamedTuple

import numpy as np

from tests.routing.test_numpy_api import ARRAYS

FLAGS = """
    assume_unique bias compute_uv density endpoint equal_nan full full_matrices hermitian
    include_initial increasing invert keepdims overwrite_input retstep return_counts return_index
    return_indices return_inverse returned right rowvar sparse stable subok upper writeable copy
    descending sorted deg optimize
"""
# Python source, in which `like` is the result of the plain call and `first` its first argument.
VALUES = {
    **dict.fromkeys(FLAGS.split(), ("True", "False")),
    **dict.fromkeys(["axis", "axis1", "axis2", "axisa", "axisb", "axisc"], ("0", "1", "-1", "None", "(1, 0)")),
    **dict.fromkeys(["k", "offset", "start", "n", "m", "ind", "N", "num", "count", "minlength"], ("0", "2", "-1")),
    **dict.fromkeys(["rcond", "rtol", "tol", "atol"], ("0.6", "3.5", "None")),
    **dict.fromkeys(["prepend", "append", "to_begin", "to_end", "default", "initial", "left"], ("0", "-1", "2.5")),
    **dict.fromkeys(["a_min", "a_max", "min", "max", "nan", "posinf", "neginf"], ("1", "2.5")),
    **dict.fromkeys(["ddof", "correction"], ("1", "0.5")),
    **dict.fromkeys(["method", "interpolation"], ("'lower'", "'weibull'")),
    **dict.fromkeys(["weights", "w", "aweights", "fweights"], ("[1, 2, 3]", "abs(first) + 1")),
    **dict.fromkeys(["dx", "period", "discont", "base"], ("2", "4.5")),
    **dict.fromkeys(["shape", "newshape", "s"], ("(1, 9)", "(2, 2)")),
    **dict.fromkeys(["ord", "p"], ("1", "-2", "np.inf", "'fro'", "'nuc'")),
    "UPLO": ("'U'",),
    "axes": ("(1, 0)", "(-1,)", "0", "1"),
    "bins": ("3", "[-2, 0.5, 1, 6]", "'sturges'"),
    "bitorder": ("'little'",),
    "casting": ("'unsafe'",),
    "cov": ("True", "'unscaled'"),
    "decimals": ("1", "-1"),
    "device": ("'cpu'",),
    "dtype": ("'float32'", "'int32'", "'complex64'", "bool"),
    "edge_order": ("2",),
    "indexing": ("'ij'",),
    "kind": ("'stable'", "'table'", "'sort'", "'introselect'"),
    "mean": ("np.ones((1,) * first.ndim)",),
    "mode": ("'wrap'", "'clip'", "'same'", "'valid'", "'full'", "'complete'", "'r'", "'edge'"),
    "norm": ("'ortho'", "'forward'"),
    "order": ("'F'", "'C'", "'K'", "'A'"),
    "out": ("np.zeros(like.shape, like.dtype, like=held)",),
    "range": ("(0, 4)", "[(0, 4), (-2, 2)]"),
    "side": ("'right'",),
    "sorter": ("np.argsort(first)",),
    "trim": ("'f'", "'b'"),
    "where": ("first > 0", "True"),
    "x": ("[0, 1, 3]", "1.7e9 + 60 * np.arange(3)"),
    "y": ("first * first", "[0, 1, 3]"),
}  # fmt: skip
# For the first argument. NumPy widens small integers where they meet a Python number.
DTYPES = ["uint8", "int32", "bool", "complex64"]


class Call(NamedTuple):
    """Source for some arguments, and the parameter that they try out."""

    parameter: str
    arguments: str


def _source(required, options):
    return ", ".join([*required, *(f"{name}={value}" for name, value in options.items())])


def plain_arguments(function, plain):
    """The source of each argument of a plain call, by the name of its parameter."""
    call = ast.parse(f"f({plain})").body[0].value
    args, options = (
        map(ast.unparse, call.args),
        {x.arg: ast.unparse(x.value) for x in call.keywords},
    )
    return inspect.signature(function).bind(*args, **options)


def has_signature(function):
    """Before NumPy 2.4, those written in C have none."""
    try:
        return bool(inspect.signature(function))
    except ValueError:
        return False


def options_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [p for p in parameters if p.default is not p.empty and p.kind != p.POSITIONAL_ONLY]


def first_array(plain):
    """The name of the first array that a plain call uses."""
    return next(word for word in re.findall(r"\w+", plain) if word in ARRAYS)


def calls_of(function, plain):
    """All the calls to make of a function."""
    bound = plain_arguments(function, plain)
    parameters = bound.signature.parameters
    by_position = [p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    is_variadic = any(p.kind == p.VAR_POSITIONAL for p in parameters.values())
    if not is_variadic and all(parameters[x].kind != 0 for x in bound.arguments):
        named = {k: v for k, v in bound.arguments.items() if isinstance(v, str)}
        yield Call("all by keyword", _source([], named))
    for parameter in options_of(function):
        for value in VALUES[parameter.name]:
            changed = plain_arguments(function, plain)
            changed.arguments.pop(parameter.name, None)
            yield Call(
                parameter.name, _source(changed.args, changed.kwargs | {parameter.name: value})
            )
            if parameter in by_position and not is_variadic:
                earlier = by_position[: by_position.index(parameter)]
                filled = [bound.arguments.get(p.name, f"default({p.name!r})") for p in earlier]
                rest = {
                    k: v
                    for k, v in bound.arguments.items()
                    if k not in {p.name for p in (*earlier, parameter)} and isinstance(v, str)
                }
                yield Call(parameter.name, _source([*filled, value], rest))


def defaults_of(function):
    return lambda name: inspect.signature(function).parameters[name].default


def as_dtype(values, dtype):
    finite = np.nan_to_num(values, posinf=9)
    return (abs(finite) if dtype == "uint8" else finite).astype(dtype)
