"""Writing to Zarr, for `xjax.io.to_zarr`. These modules import Zarr and dask."""
