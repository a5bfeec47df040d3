"""Methods that train on the whole unlabelled target before they predict."""
