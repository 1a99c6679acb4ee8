"""What NumPy's functions must know of the statistic for which xarray calls them."""

import contextvars

# Whether xarray's code is working out a statistic, such as a weighted mean.
in_statistic = contextvars.ContextVar("in_statistic", default=False)
# Whether the operand of `einsum` is a masked copy, which a matrix product would have to store.
sums_masked_data = contextvars.ContextVar("sums_masked_data", default=False)
# Where the last axis was before `quantile` moved it. Once it is moved back, XLA drops both moves.
home_of_last_axis = contextvars.ContextVar[int | None]("home_of_last_axis", default=None)
