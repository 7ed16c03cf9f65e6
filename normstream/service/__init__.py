"""The decision service: a gate's calls as JSON over HTTP."""
