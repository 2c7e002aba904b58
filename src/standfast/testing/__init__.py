"""A real Kubernetes control plane on this machine, for tests and development."""

from standfast.testing._plane import ControlPlane

__all__ = ["ControlPlane"]
