"""A function in a file, with its work on dates: `xjax.export` and `xjax.load`.

A function with dynamic labels is two programs. JAX's takes arrays, and is stored as StableHLO
(`programs`) once its checks on values have become a result (`checks`). The other is the plan of
what is computed from the labels on the host. That is stored as data (`plans`), and may name only
listed functions (`operations`). Beside them go the labels of the samples and of the result
(`trees`), all in one file (`archive`). A request is matched to the samples (`requests`), and then
runs as a jitted call does (`exported`).
"""
