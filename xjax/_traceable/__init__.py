"""`xjax.traceable`, and the proxy that it gives to NumPy-style code in place of a JAX array.

xarray objects keep their plain JAX arrays throughout, so every row of the table acts as it does
outside. A proxy exists only where data leaves xarray: `.data` and `.values` give one to any caller
but xarray and xjax, and a function given to `apply_ufunc` or `reduce` gets them as arguments. One
that comes back into xarray is unwrapped at once. The core knows this package by `_base/hook.py`.

It differs from the private Duck in being an `ndarray` as far as it can: it has the methods, can be
written to, and has views.
"""
