"""Array algorithms in raw jax.numpy. Nothing here imports xarray."""
