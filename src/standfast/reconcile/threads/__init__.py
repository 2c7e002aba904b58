"""Plain `def` functions, which run in threads."""
