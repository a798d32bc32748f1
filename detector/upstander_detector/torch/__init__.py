"""A model run by torch: on a GPU, for gradients, and for other architectures."""
