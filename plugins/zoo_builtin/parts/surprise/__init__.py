"""Unit-level surprise for any torch model (Eastwood, Mason and Williams, 2021)."""
