"""The Secret from which a config's generated secrets are derived.

It is written once and never changed, so no crash or race can leave two outputs with different passwords.
It has no owner, since a password must outlast the config as a kept volume does.
"""

import contextlib
import hashlib
import secrets
from collections.abc import Collection

from standfast import Context, Stalled
from standfast.client import AlreadyExists, NotFound
from standfast.controllers.templates.kind import Config
from standfast.controllers.templates.outputs import digest, recorded
from standfast.kinds import ObjectMeta
from standfast.kinds.core_v1 import Secret

_LABEL = "standfast.dev/seed-of"
_RECORD = "SeedsUsed"
_KEY = "seed"
_BYTES = 32
_LONGEST_NAME = 253
_LOOK_AGAIN = 5.0


def seed_name(config: Config) -> str:
    prefix = "seed" if config.metadata.namespace else "cluster-seed"
    name = f"{prefix}.{config.spec.operator}.{config.metadata.name}"
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:200].rstrip('.-')}-{hashlib.sha256(name.encode()).hexdigest()[:32]}"


def seed_in(secret: Secret) -> bytes:
    seed = (secret.string_data or {}).get(_KEY, "").encode() or (secret.data or {}).get(_KEY, b"")
    if len(seed) < _BYTES:
        raise Stalled(
            "InvalidSource",
            f"The Secret {secret.metadata.name} needs the key {_KEY}, with at least {_BYTES} random bytes.",
        )
    return seed


async def ensure_seed(config: Config, ctx: Context, namespace: str) -> bytes:
    """Raises `NotFound` where there is no such namespace."""
    try:
        return seed_in(await _read_or_make(config, ctx, namespace))
    except Stalled:
        ctx.requeue(_LOOK_AGAIN)  # seeds are not watched
        raise


def note_seeds(config: Config, ctx: Context, namespaces: Collection[str]) -> None:
    """So that one is missed, whoever made it. As digests: a name may be struck as some Secret's value."""
    if namespaces and not ctx.planning:
        record = recorded(config, _RECORD).union(map(digest, namespaces))
        ctx.condition(_RECORD, True, reason="Recorded", message=" ".join(sorted(record)))


async def _read_or_make(config: Config, ctx: Context, namespace: str) -> Secret:
    name = seed_name(config)
    with contextlib.suppress(NotFound):
        return await ctx.client.get(Secret, name, namespace=namespace)
    if digest(namespace) in recorded(config, _RECORD):
        raise Stalled(
            "SeedLost",
            f"The Secret {namespace}/{name} is gone, and a new one would change every generated secret. "
            f"Restore it, or accept that: kubectl create secret generic {name} -n {namespace} "
            f"--from-literal={_KEY}=$(openssl rand -hex {_BYTES})",
        )
    metadata = ObjectMeta(name=name, namespace=namespace, labels={_LABEL: config.spec.operator})
    seed = secrets.token_hex(_BYTES).encode()
    with contextlib.suppress(AlreadyExists):
        return await ctx.client.create(Secret(metadata=metadata, immutable=True, data={_KEY: seed}))
    return await ctx.client.get(Secret, name, namespace=namespace)
