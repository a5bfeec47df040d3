"""EMNIST, clean or as the authors shifted it."""
