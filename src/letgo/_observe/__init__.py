"""Turns evidence into observations: numbers and facts. Pure: no live objects and no framework."""
