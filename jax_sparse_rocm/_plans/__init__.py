"""The plans that kernels follow, and the calls that carry them."""
