"""The HTTP client of the agent, the benchmark and the doctor. It needs no extra."""
