"""The two commands, `rkagent-server` and `rkagent`."""
