"""Trying several applies on the server before making any."""

from collections.abc import Awaitable, Callable, Sequence

from standfast.client.errors import ApiError, Forbidden, Invalid, NotFound, refusal_of
from standfast.client.manifests import Manifest
from standfast.kinds.base.wire import to_manifest
from standfast.reconcile.outcomes import Stalled

# The server refuses even a dry run of what refers to one of these before it exists.
PREREQUISITES = ("Namespace", "ServiceAccount", "Role", "ClusterRole", "PriorityClass", "RuntimeClass")


async def rehearse(objects: Sequence[Manifest], apply: Callable[..., Awaitable[object]]) -> None:
    """Raises `Stalled` with every refusal. Writes only prerequisites, and only when nothing else is wrong.

    `apply` takes an object, and `dry_run=`.
    """
    unwritten, untried = list(objects), list(objects)
    while True:
        refused: list[tuple[Manifest, ApiError | Stalled]] = []
        for obj in untried:
            try:
                await apply(obj, dry_run=True)
            except (Invalid, Forbidden, NotFound, Stalled) as error:
                refused.append((obj, error))
        if not refused:
            return
        untried, errors = [obj for obj, _ in refused], [error for _, error in refused]
        if final := [error for error in errors if not any(lacks(error, obj) for obj in unwritten)]:
            raise _refusal(final)
        accepted = [obj for obj in unwritten if not any(obj is other for other in untried)]
        needed = [obj for obj in accepted if any(lacks(error, obj) for error in errors)]
        if not needed:
            raise _refusal(errors)
        for obj in needed:
            await apply(obj, dry_run=False)
            unwritten.remove(obj)


def lacks(error: Exception, obj: Manifest) -> bool:
    manifest = to_manifest(obj)
    name, said = manifest["metadata"].get("name"), refusal_of(error).message
    return manifest["kind"] in PREREQUISITES and (
        f'"{name}" not found' in said or f"no {manifest['kind']} with name {name} was found" in said
    )


def _refusal(errors: Sequence[ApiError | Stalled]) -> Stalled:
    reason = errors[0].reason if isinstance(errors[0], Stalled) else "Refused"
    stall = Stalled(
        reason, "\n".join(each.message if isinstance(each, Stalled) else str(each) for each in errors)
    )
    stall.__cause__ = ExceptionGroup("refusals", errors)
    return stall
