"""The two repairs of `surprise_plus`: of the first layers, and of the classifier."""
