"""The researcher's half: from a recipe to its cells, their results and the report."""
