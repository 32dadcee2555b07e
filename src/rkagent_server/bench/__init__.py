"""`rkagent bench`: times any OpenAI-compatible server, with the standard library alone."""
