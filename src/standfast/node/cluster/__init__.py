"""Pods that a cluster has bound to this node, and what is reported back."""
