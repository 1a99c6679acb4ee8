"""Keeping NaN out of the gradients of statistics that xarray writes as plain arithmetic."""

import contextlib
import contextvars
from collections.abc import Iterator

is_guarded = contextvars.ContextVar("is_guarded", default=False)


@contextlib.contextmanager
def guarded_gradients() -> Iterator[None]:
    """Within this, NaN cells pass no gradient back through products, quotients and roots.

    Otherwise the sum that later skips such a cell sends back 0 * NaN.
    """
    token = is_guarded.set(True)
    try:
        yield
    finally:
        is_guarded.reset(token)
