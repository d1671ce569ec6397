"""What the products mean, and JAX's rules for them."""
