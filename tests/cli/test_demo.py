"""`standfast demo` passes, and can fail."""

# Every replica skips its release, as in the incident.
SABOTAGE = """
from standfast.leadership.lease.lock import LeaseLock
from standfast.leadership.lock import Timing
async def keep(self, handover): pass
LeaseLock.release = keep
Timing.__init__ = lambda self, *_, init=Timing.__init__: init(self, 3, 2, 0.3)
"""


async def test_the_demo_keeps_its_promises_without_the_users_cluster(fleet, proxy):
    demo = fleet.spawn("demo", ["demo"], kubeconfig=proxy.kubeconfig)
    assert await demo.ends(timeout=170) == 0
    assert "ms from SIGTERM to an edit served" in demo.output
    assert "promises were kept" in demo.output
    assert proxy.requests == []


async def test_the_demo_fails_when_a_leader_does_not_release(fleet, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SABOTAGE)
    demo = fleet.spawn("demo", ["demo", "handover"], env={"PYTHONPATH": str(tmp_path)})
    assert await demo.ends(timeout=120) == 1
    assert "BROKEN  The leader released" in demo.output
    assert "BROKEN  Handover in under a second" in demo.output
