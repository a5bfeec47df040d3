"""Methods that take gradient steps on the unlabelled stream."""
