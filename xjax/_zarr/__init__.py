"""Writing to Zarr, for `xjax.io.to_zarr`. These modules import Zarr and dask.

xarray does the encoding and the writing. `plans` has it lay out a store, or finds by `fitting`
where an object goes in one. `writing` has it write each shard to one of the `drafts`, which readers
do not see until all is done. `claims` keeps other writers out meanwhile.
"""
