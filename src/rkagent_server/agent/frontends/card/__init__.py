"""The chat card: a page, and the loopback server that only that page can drive."""
