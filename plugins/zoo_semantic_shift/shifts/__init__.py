"""The stream and the holdout that go by pairs of a class and an attribute."""
