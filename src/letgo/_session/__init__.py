"""Decides when to capture: capture, analyse, trace, report."""
