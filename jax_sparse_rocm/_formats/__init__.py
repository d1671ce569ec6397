"""The matrix classes, their checks and their conversions."""
