"""xjax beside hand-written JAX, NumPy-backed xarray and its peers: `python -m benchmarks`."""
