"""Decides what observations amount to. docs/verdicts.md states the rules for users."""
