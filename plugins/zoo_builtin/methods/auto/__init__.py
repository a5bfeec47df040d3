"""`auto`, the default method."""
