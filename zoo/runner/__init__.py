"""From a plan to stored results: decode, divide, train, adapt, score."""
