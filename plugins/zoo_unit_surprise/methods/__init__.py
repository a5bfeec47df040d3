"""The paper's update rule, and its two proposals: `modular` and `learned_rule`."""
