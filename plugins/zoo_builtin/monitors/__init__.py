"""Read-only components, which report on a stream and change nothing."""
