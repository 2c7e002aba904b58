import asyncio
import threading

import aiohttp

from standfast import Operator
from standfast.operator import ready_checks
from standfast.support.redaction import note_secret
from standfast.support.waiting import running
from standfast.testing.replica import eventually


async def test_readyz_fails_with_a_checks_message_while_it_raises_or_hangs(plane, monkeypatch):
    monkeypatch.setattr(ready_checks, "_PERIOD", 0.01)
    monkeypatch.setattr(ready_checks, "_TIMEOUT", 0.5)
    operator, state, thaw, calls = Operator("checked"), {"is": "up"}, threading.Event(), []
    note_secret("hunter2hunter2")

    @operator.lifespan
    async def connect():
        yield state

    @operator.ready_check
    async def database(state):
        if state["is"] == "down":
            raise ConnectionError("refused hunter2hunter2")

    @operator.ready_check
    def vault():
        if state["is"] == "frozen":
            calls.append(1)
            thaw.wait()

    async def readyz(status):
        async def look():
            async with session.get(f"{replica.url}/readyz") as answer:
                return answer.status == status and await answer.text()

        return await eventually(look)

    options = {"kubeconfig": plane.kubeconfig, "election": "none", "listen": "127.0.0.1:0"}
    async with operator.running(**options) as replica, aiohttp.ClientSession() as session:
        await readyz(200)
        state["is"] = "down"
        assert "The check database fails: ConnectionError: refused [redacted]" in await readyz(503)
        state["is"] = "up"
        await readyz(200)
        state["is"] = "frozen"
        assert "The check vault fails: no answer within 0.5s." in await readyz(503)
        await asyncio.sleep(0.05)  # several periods
    thaw.set()  # only now: the stop has not waited for it
    assert calls == [1]


async def test_a_lambda_is_awaited_and_false_is_a_failure():
    async def ping():
        raise ConnectionError("refused")

    checks = ready_checks.ReadyChecks([lambda: ping(), lambda: False, lambda: None])
    async with running(checks.run(None)):
        await eventually(lambda: "yet to answer" not in str(checks.problems))
    causes = [each.partition("fails: ")[2] for each in checks.problems]
    assert causes == ["ConnectionError: refused", "It returned False."]
