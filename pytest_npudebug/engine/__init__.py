"""Runs tests and gathers their evidence. Knows pytest, the clock and `os.environ`, but no vendor."""
