"""One stream of an `Adapter`: its method, its alarm and estimates, its labels and its past."""
