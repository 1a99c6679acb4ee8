"""A compiled function on each block of lazy data, for `xjax.dask`. These modules import dask.

`cutting` decides the blocks, and gives the labelled arguments of each. `job` runs the function on
one, and lays those runs out as a graph. `mapping` joins the results into lazy objects, once
`trial` has shown that they fit together. `summing` adds them up instead.
"""
