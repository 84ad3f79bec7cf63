"""letgo finds what keeps GPU and tensor memory alive, and the line that lets it go."""

__version__ = "0.1.0"
