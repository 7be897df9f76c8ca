"""Questions that reach the agent as speech."""
