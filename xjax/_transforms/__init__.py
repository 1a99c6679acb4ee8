"""JAX's transforms, by dim name."""
