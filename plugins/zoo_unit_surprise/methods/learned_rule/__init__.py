"""An update rule that is learned: the second proposal of *Unit-level surprise*, section 4."""
