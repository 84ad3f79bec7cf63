"""Captures to Report. Pure: no live objects and no framework."""
