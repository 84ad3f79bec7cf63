"""Finds leak patterns in source, without running it."""
