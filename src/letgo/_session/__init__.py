"""What runs inside the program's process: one Session, and the modes that use it."""
