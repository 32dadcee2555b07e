"""A Backend in a child process, so that a crash or a hang in the runtime costs one request."""
