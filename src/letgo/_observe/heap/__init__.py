"""What the captures of one heap show."""
