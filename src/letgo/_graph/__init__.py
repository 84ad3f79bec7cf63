"""Algorithms on a captured heap: index, reachability, components, cuts, slots."""
