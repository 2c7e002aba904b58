"""The worker of a Pod and its containers."""
