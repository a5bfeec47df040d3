"""The conformance suite: what every plugin of a kind must do."""
