"""A real Kubernetes control plane on this machine, the pytest fixture `cluster`, and fault drills."""

from standfast.testing.drills.inputs import Outcome
from standfast.testing.drills.runner import Drills
from standfast.testing.fixture.cluster import Cluster
from standfast.testing.fixture.running import Running
from standfast.testing.plane.control_plane import ControlPlane
from standfast.testing.proxy import Exchange, FaultProxy

__all__ = ["Cluster", "ControlPlane", "Drills", "Exchange", "FaultProxy", "Outcome", "Running"]
