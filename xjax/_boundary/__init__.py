"""xarray objects as JAX pytrees."""
