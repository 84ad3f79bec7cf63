"""From the captures of one process of a running job to a report."""
