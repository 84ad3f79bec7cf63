"""Reasoning about the CUDA ledger: who allocated, what piled up, and each device's account."""
