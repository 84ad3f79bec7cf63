"""Starts letgo in other processes: the supervisor of a command, start-up in its Pythons, and the CUDA ledger."""
