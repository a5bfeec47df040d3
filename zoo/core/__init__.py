"""The contracts, and what every part needs. It imports nothing else of zoo's."""
