"""A graceful shutdown of the node."""
