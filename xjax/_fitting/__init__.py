"""`curvefit` on JAX data.

xarray does the labels, and hands the arrays of all the series to `rows.py`. That traces the user's
function (`model.py`) and runs a kernel (`kernel.py`), which fits the series side by side
(`marquardt.py`) and gives the result its derivative (`solution.py`). Below the kernel, the last
axis of each array runs over the series, and the first over the parameters (`algebra.py`).
"""
