"""The life of a Pod and its containers."""
