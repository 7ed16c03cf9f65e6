"""Authentication and authorisation of callers: tokens, JWTs, and what a holder may say."""
