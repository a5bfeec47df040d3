"""The engineer's half: one model and folders of images, from training to serving."""
