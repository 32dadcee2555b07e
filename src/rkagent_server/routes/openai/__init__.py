"""OpenAI's protocol: its requests, replies and errors."""
