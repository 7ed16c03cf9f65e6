"""Installation of the hook in a coding agent's settings, and the proof that it is called."""
