"""Data on a mesh of devices, in one process or several: placing it, and its labels."""
