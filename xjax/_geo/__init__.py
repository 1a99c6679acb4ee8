"""CF's conventions, grids and vertical coordinates."""
