"""What NumPy's functions must know of the statistic for which xarray calls them."""

import contextvars

# While this is set, NaN cells pass no gradient back through products, quotients and roots.
# Otherwise the sum that later skips such a cell sends back 0 * NaN.
is_guarded = contextvars.ContextVar("is_guarded", default=False)
# Whether the operand of `einsum` is a masked copy, which a matrix product would have to store.
sums_masked_data = contextvars.ContextVar("sums_masked_data", default=False)
# Where the last axis was before `quantile` moved it. Once it is moved back, XLA drops both moves.
home_of_last_axis = contextvars.ContextVar[int | None]("home_of_last_axis", default=None)
