"""Methods that leave the backbone alone, and adjust the classifier or its output."""
