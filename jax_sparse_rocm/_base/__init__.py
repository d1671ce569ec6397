"""Arrays, indices, dtypes and the native modules."""

PACKAGE = __name__.partition(".")[0]
