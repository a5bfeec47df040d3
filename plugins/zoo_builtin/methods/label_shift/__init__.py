"""Methods that reweight predictions for another mix of labels."""
