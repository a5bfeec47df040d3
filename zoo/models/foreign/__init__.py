"""Make a model of a network or a checkpoint that other code made."""
