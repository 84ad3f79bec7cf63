"""Runs a check or a test on other versions of the code: past commits, and releases laid over the environment."""
