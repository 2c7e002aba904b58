"""Prints, as JSON, all that programs and scripts can use of whichever standfast is imported."""

import argparse
import importlib
import inspect
import json
import pkgutil

import msgspec

import standfast.kinds
from standfast.cli.main import build_parser

PACKAGES = ["", ".client", ".kinds", ".testing", ".controllers.etcd", ".controllers.templates"]


def parameters_of(function):
    """For each: how it may be given, its position, and its default."""
    try:
        listed = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return {}
    return {
        each.name: {
            "position": position if each.kind <= each.POSITIONAL_OR_KEYWORD else None,
            "by name": each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY),
            "required": each.default is each.empty
            and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD),
        }
        for position, each in enumerate(listed)
    }


def names_in(path, value):
    if isinstance(value, msgspec.StructMeta):  # its signature is slow to work out, and says the same
        fields = msgspec.structs.fields(value)
        yield (
            path,
            {each.name: {"position": None, "by name": True, "required": each.required} for each in fields},
        )
        yield from ((f"{path}.{each.name} as {each.encode_name}", {}) for each in fields)
    else:
        yield path, parameters_of(value) if callable(value) else {}
    if inspect.isclass(value):
        for base in value.__mro__:
            if base.__module__ == "builtins" or (issubclass(base, Exception) and base is not value):
                yield f"{path} is a {base.__name__}", {}
            for name, member in vars(base).items() if base.__module__.startswith("standfast") else ():
                if not name.startswith("_") or name in ("__aenter__", "__enter__", "__call__"):
                    is_method = inspect.isroutine(member)
                    yield f"{path}.{name}", parameters_of(getattr(value, name)) if is_method else {}


def python_names():
    for package in PACKAGES:
        module = importlib.import_module(f"standfast{package}")
        for name in module.__all__:
            yield from names_in(f"{module.__name__}.{name}", getattr(module, name))
    for found in pkgutil.iter_modules(standfast.kinds.__path__):
        if not found.name.startswith("_"):
            module = importlib.import_module(f"standfast.kinds.{found.name}")
            for name, value in vars(module).items():
                if inspect.isclass(value) and value.__module__ == module.__name__:
                    yield from names_in(f"{module.__name__}.{name}", value)


def commands(path, parser):
    arguments = {}
    positions = iter(range(len(parser._actions)))
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, inner in action.choices.items():
                yield from commands(f"{path} {name}", inner)
            continue
        position = None if action.option_strings else next(positions)
        for name in action.option_strings or [f"argument {position}"]:
            arguments[name] = {"position": position, "by name": False, "required": action.required}
            yield f"{path} {name} {'alone' if action.nargs == 0 else 'VALUE'}", {}
            yield from ((f"{path} {name} {choice}", {}) for choice in action.choices or ())
    yield path, arguments


if __name__ == "__main__":
    print(json.dumps(dict([*python_names(), *commands("$ standfast", build_parser())])))
