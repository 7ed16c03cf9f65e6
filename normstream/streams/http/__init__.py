"""The client side of the decision service."""
