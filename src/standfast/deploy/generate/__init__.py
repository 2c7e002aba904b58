"""Typed classes for someone else's CRD."""
