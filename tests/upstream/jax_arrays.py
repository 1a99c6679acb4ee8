"""A pytest plugin for xarray's own tests: import xjax, and expect no failures from JAX."""

from xarray.tests.test_duck_array_wrapping import NAMESPACE_ARRAYS

import xjax  # noqa: F401

NAMESPACE_ARRAYS["jax.numpy"]["xfails"].clear()
