"""All that xjax knows of JAX's insides, and of how its releases differ."""
