"""Watching as `letgo run` does, for those who cannot change the command: one module for each library."""
