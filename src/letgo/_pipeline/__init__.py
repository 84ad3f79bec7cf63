"""Evidence to Report: calls the observers, the judge and the wording in turn, and decides nothing itself."""
