"""Live process to Capture."""
