"""Edits to source as data: how they are laid out, shown and saved. `lint --fix` and `fix` share them."""
