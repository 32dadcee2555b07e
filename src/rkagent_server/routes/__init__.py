"""HTTP only: wire models, encoders of the event stream, errors and access checks."""
