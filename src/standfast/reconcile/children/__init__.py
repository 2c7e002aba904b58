"""Applying, adopting, repairing and pruning an object's children."""
