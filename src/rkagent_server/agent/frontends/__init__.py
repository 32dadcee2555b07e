"""The ways to use the agent: its commands, the terminal, the card, patrol and replay."""
