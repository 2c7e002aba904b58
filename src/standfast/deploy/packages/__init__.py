"""Manifests as folders: a Helm chart, or a kustomize base."""
