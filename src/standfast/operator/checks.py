"""Catching a wrong declaration where it is made, rather than on the first object."""

import inspect
from collections.abc import Callable, Iterable, Sequence

import msgspec

from standfast.kinds._resource import Resource, kind_of, part_type
from standfast.support.errors import UsageError, describe
from standfast.support.signatures import signature_of


def check_async(
    function: Callable[..., object], role: str, parameters: Sequence[str], or_none: bool = False
) -> None:
    name = getattr(function, "__name__", "handler")
    wanted = f"`async def {name}({', '.join(parameters)})`"
    if not inspect.iscoroutinefunction(function):
        raise UsageError(
            f"The {role} handler {name!r} is not a plain async function. Write {wanted}, and run blocking "
            "code with `await ctx.blocking(...)`."
        )
    signature = signature_of(function)
    try:
        if signature.parameters or not or_none:
            signature.bind(*parameters)
    except TypeError:
        raise UsageError(f"The {role} handler {name!r} has the wrong parameters. Write {wanted}.") from None


def check_class(cls: type[Resource], role: str) -> None:
    if inspect.isfunction(cls):
        raise UsageError(f"@operator.{role} needs the kind, as in @operator.{role}(Widget).")
    check_readable(cls)
    if kind_of(cls).is_guess or kind_of(cls).caching != "whole":
        raise UsageError(f"@operator.{role} needs a class with the fields of {cls.__name__}. Declare one.")
    status = part_type(cls, "status")
    if isinstance(status, type) and issubclass(status, msgspec.Struct):
        for field in msgspec.structs.fields(status):
            if field.required:
                raise UsageError(
                    f"{status.__name__}.{field.name} needs a default, because a new object has no status yet."
                )


def check_versions(source: type[Resource], target: type[Resource]) -> None:
    for cls in (source, target):
        check_class(cls, "convert")
    old, new = kind_of(source), kind_of(target)
    if (old.resource, old.name, old.scope) != (
        new.resource,
        new.name,
        new.scope,
    ) or old.version == new.version:
        raise UsageError(
            f"{source.__name__} and {target.__name__} are not two versions of one kind. Give both the same "
            f'group and kind="{new.name}", and each its own version.'
        )


def check_readable(cls: type[Resource]) -> None:
    kind_of(cls)
    try:
        msgspec.json.Decoder(cls)
    except (NameError, TypeError) as error:
        raise UsageError(
            f"{cls.__name__} has a field that cannot be read from JSON. {describe(error)}"
        ) from None


def kinds_in(option: str, classes: Iterable[type[Resource]]) -> tuple[type[Resource], ...]:
    if isinstance(classes, type | str) or not isinstance(classes, Iterable):
        raise UsageError(f"{option}= takes a list of classes, as in {option}=[ConfigMap].")
    listed = list(classes)
    for cls in listed:
        check_readable(cls)
    return tuple(dict.fromkeys(listed))
