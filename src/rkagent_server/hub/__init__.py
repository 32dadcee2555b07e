"""Getting models from a hub into the store, and removing them. The daemon never imports this."""
