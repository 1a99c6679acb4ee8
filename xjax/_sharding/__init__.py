"""Data on a mesh of devices, in one process or several: placing it, its labels, and writing it."""
