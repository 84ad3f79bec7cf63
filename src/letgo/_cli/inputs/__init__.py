"""The files that `letgo report` reads: how they are found, told apart, and grouped into processes."""
