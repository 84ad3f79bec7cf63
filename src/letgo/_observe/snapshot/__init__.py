"""Observes PyTorch's memory snapshots."""
