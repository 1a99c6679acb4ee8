"""The functions of `numpy.linalg` whose namesakes read other triangles, or have other cut-offs."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from xjax._base.types import Values
from xjax._jax.arrays import is_jax, to_host
from xjax._jax.tracing import is_tracer
from xjax._kernels.fit import cut_off
from xjax._kernels.floats import widened
from xjax._kernels.singular import pseudo_inverse, singular_values
from xjax._routing.numpy_api.operands import ArrayFunction

# For `pinv`, `rtol=None` is not the same as no `rtol`.
_NOT_GIVEN = np.empty(0)


def _from_one_triangle(matrix: jax.Array, *, upper: bool = False) -> jax.Array:
    """The Hermitian matrix that NumPy takes `matrix` for. JAX would average the two triangles."""
    part = jnp.triu(matrix, 1) if upper else jnp.tril(matrix, -1)
    diagonal = jnp.where(np.eye(matrix.shape[-1], dtype=bool), matrix.real, 0)
    return part + diagonal + jnp.swapaxes(part, -1, -2).conj()


def _eigen(solve: ArrayFunction) -> ArrayFunction:
    def run(a: jax.Array, UPLO: str = "L") -> jax.Array:
        if UPLO.upper() not in ("L", "U"):
            raise ValueError("UPLO argument must be 'L' or 'U'")
        return solve(_from_one_triangle(a, upper=UPLO.upper() == "U"))

    return run


def _cholesky(a: jax.Array, *, upper: bool = False) -> jax.Array:
    return jnp.linalg.cholesky(_from_one_triangle(a, upper=upper), upper=upper)


def _svd(
    a: jax.Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> jax.Array | tuple[jax.Array, ...]:
    matrices = _from_one_triangle(a) if hermitian else a
    return jnp.linalg.svd(matrices, bool(full_matrices), bool(compute_uv), hermitian=hermitian)


def _rounding_error(matrices: jax.Array) -> float:
    return max(matrices.shape[-2:]) * float(jnp.finfo(widened(matrices).dtype).eps)


def _matrix_rank(
    A: jax.Array,
    tol: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = None,
) -> jax.Array:
    if tol is not None and rtol is not None:
        raise ValueError("`tol` and `rtol` can't be both set.")
    if A.ndim < 2:
        return (A != 0).any().astype(int)
    values = singular_values(_from_one_triangle(A) if hermitian else A)
    if tol is None:
        tol = values.max(-1, initial=0) * (_rounding_error(A) if rtol is None else rtol)
    return (values > jnp.asarray(tol)[..., None]).sum(-1)


def _pinv(
    a: jax.Array,
    rcond: ArrayLike | None = None,
    hermitian: bool = False,
    *,
    rtol: ArrayLike | None = _NOT_GIVEN,
) -> jax.Array:
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else _rounding_error(a) if rtol is None else rtol
    elif rtol is not _NOT_GIVEN:
        raise ValueError("`rtol` and `rcond` can't be both set.")
    return pseudo_inverse(_from_one_triangle(a) if hermitian else a, rcond)


def _lstsq(a: Values, b: Values, rcond: float | None = None) -> tuple[jax.Array, ...]:
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError("Incompatible dimensions")
    rcond = cut_off(rcond, max(a.shape))
    columns = widened(jnp.asarray(b if b.ndim == 2 else b[:, None]))
    values: Values
    if is_jax(a):
        solution, values = pseudo_inverse(a, rcond, columns), singular_values(a)
        fitted = a @ solution
    else:  # it may be made of labels, such as years, which need the host's 64 bits
        basis, values, _ = np.linalg.svd(a.astype(np.result_type(a, float)), full_matrices=False)
        solution = jnp.matmul(np.linalg.pinv(a.astype(basis.dtype), rcond), columns)
        fitted = jnp.matmul(basis, jnp.matmul(basis.conj().T, columns))
    rank = jnp.asarray((values > rcond * values.max(initial=0)).sum())
    # NumPy's residuals are empty unless the rank is full, which a trace cannot know.
    has_residuals = len(a) > a.shape[1] and (is_tracer(rank) or to_host(rank) == a.shape[1])
    residuals = (abs(columns - fitted) ** 2).sum(0)[: None if has_residuals else 0]
    return solution if b.ndim == 2 else solution[:, 0], residuals, rank, jnp.asarray(values)


def _tensorsolve(a: jax.Array, b: jax.Array, axes: Sequence[int] | None = None) -> jax.Array:
    last = list(axes or ())
    return jnp.linalg.tensorsolve(jnp.moveaxis(a, last, range(-len(last), 0)), b)


LINALG: dict[object, Callable] = {
    np.polydiv: functools.partial(jnp.polydiv, trim_leading_zeros=True),
    np.linalg.cholesky: _cholesky,
    np.linalg.eigh: _eigen(jnp.linalg.eigh),
    np.linalg.eigvalsh: _eigen(jnp.linalg.eigvalsh),
    np.linalg.lstsq: _lstsq,
    np.linalg.matrix_rank: _matrix_rank,
    np.linalg.pinv: _pinv,
    np.linalg.svd: _svd,
    np.linalg.tensorsolve: _tensorsolve,
}
