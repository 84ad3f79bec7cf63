"""`letgo fix`: makes edits from findings, and keeps those that trial runs prove."""
