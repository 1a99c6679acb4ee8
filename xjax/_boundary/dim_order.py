"""Keeping a trace that has read the order of a Dataset's dims from serving another order.

Plain arithmetic changes that order, so it cannot always count in a treedef: `lax.scan` could not
carry a Dataset. Only a few operations read it, such as `broadcast`. When one does under a
transform, the order begins to count for all the labels that exist by then. Those include the ones
under which JAX is about to cache the trace. Labels that are taken later are lenient again.
"""

import itertools

_serials = itertools.count(1)
_last_read = 0


def last_read() -> int:
    """A number that changes whenever a trace reads an order. Labels note it when they are taken."""
    return _last_read


def note_read() -> None:
    """Record that the running trace depends on the order of a Dataset's dims."""
    global _last_read
    _last_read = next(_serials)
