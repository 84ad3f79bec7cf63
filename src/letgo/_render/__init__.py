"""Report to text, JSON and HTML."""
