"""What a kernel is, and how it is run: the primitive, its forms, tiles, meshes and modes."""
