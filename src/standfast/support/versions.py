"""The version gate's words, which an operator and `standfast render` share."""

VERSION_ANNOTATION = "standfast.dev/version"


def version_skew(found: object, version: str) -> str:
    """Empty where the two agree."""
    if found == version:
        return ""
    shown = "not set" if found is None else repr(found)
    return (
        f"spec.version is {shown}, but the operator is version {version!r}. Nothing changes until they agree."
    )
