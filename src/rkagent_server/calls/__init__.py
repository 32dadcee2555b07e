"""Call dialects, repair, validation and steering. Nothing here does I/O."""
