"""Finds the line that made a reference."""
