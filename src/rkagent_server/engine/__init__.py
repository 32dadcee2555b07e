"""The queue, the worker thread that owns the model, and prefix snapshots."""
