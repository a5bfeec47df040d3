"""The one lifecycle of a method or a monitor, for recipes, commands and checks alike."""
