"""Runs a command on edited files, where nothing that it writes reaches the user's."""
