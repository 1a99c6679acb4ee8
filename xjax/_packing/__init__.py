"""A Dataset as one raw array with a channel axis, as a neural network takes it."""
