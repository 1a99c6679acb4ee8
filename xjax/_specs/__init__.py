"""What the annotations of `xjax.typing` mean, and how they are enforced."""
