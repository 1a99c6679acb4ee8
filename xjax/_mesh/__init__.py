"""Raw arrays on a mesh of devices: their types, explicit axes, shards, and other processes."""
