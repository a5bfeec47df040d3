"""Training source models, and the cache that keeps them."""
