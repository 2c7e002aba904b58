"""What sets Secret apart from the other generated kinds."""

import msgspec

from standfast.kinds.base.resource import ObjectMeta, Resource
from standfast.support.redaction import note_secret

# `kubectl apply` keeps a copy of the whole Secret here, data included.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


class SecretBase(Resource):
    """Never shows its data, and has it struck from logs."""

    def __post_init__(self) -> None:
        for values in (getattr(self, "data", None), getattr(self, "string_data", None)):
            for value in (values or {}).values():
                note_secret(value)

    def __repr__(self) -> str:
        return f"Secret(metadata={self._shown_metadata()!r}, data=...)"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [("metadata", self._shown_metadata())]

    def _shown_metadata(self) -> ObjectMeta:
        shown = {key: value for key, value in self.metadata.annotations.items() if key != _LAST_APPLIED}
        return msgspec.structs.replace(self.metadata, annotations=shown)
