"""What the source says about paths that a run did not take. Each check gives its objection, or none."""
