"""What letgo knows in advance: patterns and their fixes, keeper functions, known library leaks."""
