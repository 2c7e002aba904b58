"""Ready-made operators. They reach the cluster as any operator does, and share the helpers in `support`."""
