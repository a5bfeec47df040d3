"""`surprise_plus`, with its repairs of the first layers and of the classifier."""
