"""The command line: one module for each command."""

from letgo._cli.shadowing import prefer_standard_library

prefer_standard_library()
