"""Checks on values that run inside a compiled program, for `xjax.debug`."""
