"""*Learning to Adapt to Semantic Shift*: its methods, streams, data set and kernel."""
