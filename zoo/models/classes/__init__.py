"""Which output of a model is which class of the data. Recipes and commands all ask `matching`."""
