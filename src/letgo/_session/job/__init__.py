"""Watches a running job: `run`, `exec`, `step` and `guard`."""
