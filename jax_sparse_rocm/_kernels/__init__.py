"""Turns a call on one device into FFI calls, or into plain JAX."""
