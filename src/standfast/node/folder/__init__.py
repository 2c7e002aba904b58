"""Pods from a folder of manifests, with no cluster."""
