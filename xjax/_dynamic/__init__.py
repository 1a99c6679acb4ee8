"""Labels that change between calls, or between slices, while one trace serves them all."""
