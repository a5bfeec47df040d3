"""From a plan to stored results: cells and runs."""
