"""A compiled function on each block of lazy data, for `xjax.dask`. These modules import dask.

`cutting` gives the labelled arguments of each block, and `job` traces and runs the function on one.
`survey` decides whether blocks give what the whole gives. It reads the `steps` of each trace: their
`spans`, which follow `moves`; their `constants`; and for a sum, their `additivity`. What those
leave in doubt goes to a `trial` on values. `graph` lays the runs out for dask. `mapping` joins the
`results` into lazy objects, and `summing` adds them up instead.
"""
