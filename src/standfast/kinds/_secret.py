"""What sets Secret apart from the other generated kinds."""

from standfast.kinds._resource import Resource
from standfast.support.redaction import note_secret


class SecretBase(Resource):
    """Never shows its data, and has it struck from logs."""

    def __post_init__(self) -> None:
        for values in (getattr(self, "data", None), getattr(self, "string_data", None)):
            for value in (values or {}).values():
                note_secret(value)

    def __repr__(self) -> str:
        return f"Secret(metadata={self.metadata!r}, data=...)"

    def __rich_repr__(self) -> list[tuple[str, object]]:
        return [("metadata", self.metadata)]
