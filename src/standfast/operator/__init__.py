"""The `Operator` that users declare, and the life of a replica that runs it."""
