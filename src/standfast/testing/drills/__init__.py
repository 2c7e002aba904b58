"""Fault drills for an operator in any language."""
