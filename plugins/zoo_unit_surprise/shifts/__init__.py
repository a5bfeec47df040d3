"""The paper's changes of appearance, and its new classes."""
