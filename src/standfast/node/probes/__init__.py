"""Probes and hooks, carried out and judged as the kubelet does."""
