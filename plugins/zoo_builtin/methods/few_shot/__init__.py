"""Methods that fit a labelled support set."""
