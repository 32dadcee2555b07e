"""What the agent can do: the registry, the device, the shell and the user's own tools."""
