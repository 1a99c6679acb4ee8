"""Labels that change between calls, or between slices, while one trace serves them all.

During a trace, dynamic labels have their real values, behind wrappers (`arrays`, `indexes`). What
is computed from them is computed at once, on the host, and is also noted in a graph (`nodes`,
`graph`). A value can then leave the graph in three ways:

- as a *feed*: numbers that JAX takes as one more argument of the compiled function;
- as an *output*: a label of the result;
- by being *pinned*: Python code sees it, so the trace holds only where it is the same again.

Whatever the wrappers cannot note, they pin. So no use of a label is wrong; at worst it recompiles.
A later call replays the graph on its own labels to find its trace (`replay`).

`calls` makes the labels of a jitted call dynamic, and `blocks` those of a slice of vmap or scan.
"""
