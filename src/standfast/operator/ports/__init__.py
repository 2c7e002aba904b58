"""Serving HTTP to clients that may be slow, or too many."""
