"""Making xarray compute with jax.numpy wherever the data is JAX's."""
