"""An adapter for LiteLLM's generic guardrail API. Start at `endpoint.py`."""
