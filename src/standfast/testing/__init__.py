"""A real Kubernetes control plane on this machine, the pytest fixture `cluster`, and fault drills."""

from standfast.testing._cluster import Cluster
from standfast.testing._exchange import Exchange
from standfast.testing._plane import ControlPlane
from standfast.testing._proxy import FaultProxy
from standfast.testing._running import Running
from standfast.testing.drills.outcome import Outcome
from standfast.testing.drills.runner import Drills

__all__ = ["Cluster", "ControlPlane", "Drills", "Exchange", "FaultProxy", "Outcome", "Running"]
