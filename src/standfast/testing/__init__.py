"""A real Kubernetes control plane on this machine, and the types of the pytest fixture `cluster`."""

from standfast.testing._cluster import Cluster
from standfast.testing._plane import ControlPlane
from standfast.testing._running import Running

__all__ = ["Cluster", "ControlPlane", "Running"]
