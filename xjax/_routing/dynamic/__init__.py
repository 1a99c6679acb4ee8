"""The handlers that keep labels dynamic. `xjax._dynamic` has the graph that they add to."""
