"""Turns schemas into typed classes, for `standfast generate` and for the built-in kinds."""
