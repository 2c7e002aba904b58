"""Reaching into Pods: commands, logs and forwarded ports."""
