"""What woke each pass and what it wrote, for `standfast why`. Names and paths, never values."""
