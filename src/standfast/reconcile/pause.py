"""The annotation with which a person tells the operator to leave one object alone. No I/O."""

from standfast.kinds.base.wire import parse

ANNOTATION = "standfast.dev/paused"

_MARK = f'"{ANNOTATION}"'.encode()


def pause_in(raw: bytes) -> str | None:
    """The annotation's text, if the object is paused. One that is being deleted never is."""
    if _MARK not in raw:
        return None
    metadata = parse(raw)["metadata"]
    text: str | None = (metadata.get("annotations") or {}).get(ANNOTATION)
    return (
        None if text is None or text.strip().lower() == "false" or metadata.get("deletionTimestamp") else text
    )
