"""Kubernetes operators that survive restarts, upgrades and shutdowns."""

from standfast.kinds import Model, Resource, Status

__all__ = ["Model", "Resource", "Status"]
