"""The Hebbian layer's scan: a plain reference, and fused forms for CPUs and GPUs."""
