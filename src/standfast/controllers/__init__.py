"""Ready-made operators, written against the public API alone."""
