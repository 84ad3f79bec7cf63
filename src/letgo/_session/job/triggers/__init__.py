"""What prompts a job's captures: one module for each kind of event."""
