"""Sharing a Lease with client-go, in a real kube-controller-manager."""

import contextlib
import signal

from standfast.kinds.coordination_v1 import Lease
from standfast.process import ChildProcess
from standfast.testing.replica import eventually

LOCK = ["--lock-name=kube-controller-manager", "--lock-namespace=kube-system"]
TIMING = ["--lease-duration=4s", "--renew-deadline=2s", "--retry-period=300ms"]


async def test_standfast_and_kube_controller_manager_take_turns(plane, fleet, client, tmp_path):
    async def lease():
        found = await client.list(
            Lease, namespace="kube-system", fields="metadata.name=kube-controller-manager"
        )
        return found[0].spec if found else None

    async def taken(transitions):
        async def look():
            spec = await lease()
            return spec and spec.holder_identity and spec.lease_transitions >= transitions and spec

        spec = await eventually(look, f"transition {transitions}", timeout=60)
        assert spec.lease_transitions == transitions
        return spec

    async def kept_past_its_duration(spec):
        since = (await lease()).renew_time

        async def look():
            now = await lease()
            assert (now.holder_identity, now.acquire_time) == (spec.holder_identity, spec.acquire_time)
            return (now.renew_time - since).total_seconds() > spec.lease_duration_seconds + 1

        await eventually(look, "renewals", pause=0.1)

    async def start_manager(name):
        log = tmp_path / f"{name}.log"
        flags = [f"--kubeconfig={plane.kubeconfig}", "--secure-port=0", "--controllers=ttl"]
        flags += [flag.replace("--", "--leader-elect-") for flag in TIMING]
        process = ChildProcess([plane.binary("kube-controller-manager"), *flags], stdout=log, stderr=log)
        stack.callback(process.kill)
        await eventually(
            lambda: "attempting to acquire leader lease" in log.read_text().lower(), "its campaign", 60
        )
        return process

    with contextlib.ExitStack() as stack:
        manager = await start_manager("first")
        go_leads = await taken(0)
        a = fleet.start("a", *LOCK, timing=TIMING)
        await a.logs(f"Standing by: {go_leads.holder_identity}")
        await kept_past_its_duration(go_leads)

        manager.kill()  # client-go to standfast, by expiry
        a_leads = await taken(1)
        assert a_leads.holder_identity.startswith("a_")
        manager = await start_manager("second")
        await kept_past_its_duration(a_leads)

        a.send_signal(signal.SIGTERM)  # standfast to client-go, by release
        assert await a.ends() == 0
        go_leads = await taken(2)
        assert not go_leads.holder_identity.startswith("a_")
        b = fleet.start("b", *LOCK, timing=TIMING)
        await b.logs("Standing by")

        manager.kill()
        assert (await taken(3)).holder_identity.startswith("b_")
        await b.logs("Leading")
        await start_manager("third")
        b.kill()  # standfast to client-go, by expiry
        assert not (await taken(4)).holder_identity.startswith("b_")
