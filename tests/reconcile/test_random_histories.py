"""Seeded random children, put through random edits by hand and by other managers."""

import json
import os
import random

from tests.reconcile.histories import (
    EXEC,
    FROM_FIELD,
    HTTP,
    LABELS,
    TCP,
    Giver,
    content,
    data,
    port,
    replace,
    service,
    workload,
    write_as,
)


class Story:
    """A random child, its random next versions, and random things that others do to it."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.kind = self.rng.choice(
            ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Service", "ConfigMap"]
        )
        self.additions = []

    def some(self, **choices):
        """Each field has one of its choices, or is left out."""
        picked = {name: self.rng.choice([None, *among]) for name, among in choices.items()}
        return {name: value for name, value in picked.items() if value is not None}

    def version(self):
        if self.kind == "ConfigMap":
            return data(**self.some(a="12", b="12", c="12"))
        if self.kind == "Service":
            ports = [
                port(self.rng.choice(numbers), name) for name, numbers in (("a", [80, 81]), ("b", [90, 91]))
            ]
            reach = [{}, {"type": "NodePort"}, {"type": "LoadBalancer", "externalTrafficPolicy": "Local"}]
            spec = self.some(sessionAffinity=["ClientIP", "None"], selector=[LABELS, {"tier": "a"}])
            return service(*ports[: self.rng.randint(1, 2)], **self.rng.choice(reach), **spec)
        app = self.some(
            livenessProbe=[HTTP, EXEC, TCP, {"grpc": {"port": 80}}],
            lifecycle=[{"preStop": HTTP}, {"preStop": EXEC}],
            env=[[{"name": "A", "value": "1"}], [{"name": "A", **FROM_FIELD}]],
            resources=[{"requests": {"cpu": "1"}}, {"limits": {"cpu": "2"}}],
            securityContext=[{"runAsUser": 0}, {"privileged": True}],
        )
        sources = [{"emptyDir": {}}, {"configMap": {"name": "a"}}, {"secret": {"secretName": "a"}}, {}]
        pod = self.some(serviceAccountName="ab", volumes=[[{"name": "data", **each}] for each in sources])
        strategies = {
            "Deployment": {
                "strategy": [
                    {"type": "Recreate"},
                    {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 2, "maxUnavailable": 1}},
                ]
            },
            "DaemonSet": {"updateStrategy": [{"type": "OnDelete"}]},
            "StatefulSet": {"updateStrategy": [{"type": "OnDelete"}]},
        }
        return workload(
            self.kind,
            app,
            pod,
            self.some(checksum="12") or None,
            **self.some(**strategies.get(self.kind, {})),
        )

    @property
    def template(self):
        return "/spec/jobTemplate/spec/template" if self.kind == "CronJob" else "/spec/template"

    def tampering(self, given, live):
        """Swaps something that the handler gives for something that rules it out, or merely differs."""
        if self.kind == "ConfigMap":
            return [step for key in given["data"] or () for step in replace(f"/data/{key}", "edited")]
        if self.kind == "Service":
            names = [each["name"] for each in live["spec"]["ports"]]
            return replace(f"/spec/ports/{names.index('a')}/port", self.rng.randrange(1000, 2000))
        pod = at(given, f"{self.template}/spec")
        app, other = f"{self.template}/spec/containers/0", at(self.version(), f"{self.template}/spec")
        ours, theirs = pod["containers"][0], other["containers"][0]
        swaps = [
            replace(f"{app}/{name}", theirs[name])
            for name in ("livenessProbe", "lifecycle")
            if name in ours and name in theirs
        ]
        if "env" in ours and "env" in theirs:
            swaps.append(replace(f"{app}/env", theirs["env"]))
        if len(pod.get("volumes", [{}])[0]) > 1 and "volumes" in other:
            swaps.append(replace(f"{self.template}/spec/volumes", other["volumes"]))
        return self.rng.choice([*swaps, *swaps, replace(f"{app}/image", "edited:1")])

    def addition(self):
        """A strategic patch, which is also what the end state must hold."""
        if self.kind == "ConfigMap":
            return {"data": {"theirs": "1"}}
        if self.kind == "Service":
            return {"spec": {"externalIPs": ["192.0.2.1"]}}
        part = self.rng.choice(
            [{"metadata": {"annotations": {"restartedAt": "now"}}}, {"spec": {"hostname": "theirs"}}]
        )
        for name in reversed(self.template.split("/")[1:]):
            part = {name: part}
        return part


def at(value, pointer):
    for step in pointer.split("/")[1:]:
        value = value[int(step) if step.isdecimal() else step]
    return value


def on_top(base, more):
    is_map = isinstance(base, dict) and isinstance(more, dict)
    return base | {key: on_top(base.get(key), value) for key, value in more.items()} if is_map else more


def by_name(obj):
    """The order of a Service's ports means nothing."""
    if obj["kind"] == "Service":
        obj["spec"]["ports"].sort(key=lambda each: each["name"])
    return obj


async def test_random_children_come_through_random_histories(plane, client, namespace, run, writes):
    giver = Giver(
        client, namespace, ["Deployment", "StatefulSet", "DaemonSet", "CronJob", "Service", "ConfigMap"]
    )
    async with giver.running(run):
        for seed in range(int(os.environ.get("HISTORY_SEEDS", "18"))):
            story, name, steps = Story(seed), f"seed-{seed}", []
            try:
                await play(story, giver, plane, namespace, name, steps)
            except BaseException as error:
                error.add_note(f"seed {seed}:\n" + "\n".join(map(json.dumps, steps)))
                raise
    await giver.assert_restart_is_silent(run, writes)


async def play(story, giver, plane, namespace, name, steps):
    given = story.version()
    if story.rng.random() < 0.6:
        steps.append("made earlier")
        await write_as(plane, namespace, "earlier", given, name)
    for action in ["give", *story.rng.choices(["change", "tamper", "add", "share"], [3, 3, 1, 1], k=7)]:
        if action in ("give", "change"):
            given = given if action == "give" else story.version()
            steps.append(given)
            await giver.give(given, name)
        elif action == "share":
            steps.append("applied by another")
            await write_as(plane, namespace, "helm", given, name, apply=True)
            await giver.catch_up()
        else:
            patch = story.tampering(given, await giver.live(name)) if action == "tamper" else story.addition()
            if action == "add":
                story.additions.append(patch)
            steps.append(patch)
            await giver.patch(patch, name)
        right = given
        for addition in story.additions:
            right = on_top(right, addition)
        assert by_name(content(await giver.live(name))) == by_name(await giver.made_afresh(right))
