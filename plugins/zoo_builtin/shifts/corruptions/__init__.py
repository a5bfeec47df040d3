"""The fifteen corruptions of ImageNet-C, by family."""
