"""Methods that only change batch normalisation's statistics."""
