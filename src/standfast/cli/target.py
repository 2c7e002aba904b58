"""Finding the `Operator` in a TARGET: a Python file, a module or a template folder."""

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import standfast
from standfast.kinds.base.derived import whole_class
from standfast.kinds.base.resource import Resource, ResourceMeta
from standfast.operator.declarations import Declarations
from standfast.operator.operator import Operator, declarations_of
from standfast.operator.webhooks.conversion import versions_of
from standfast.support.errors import UsageError, describe

_NOT_THE_USERS = ("<frozen", str(Path(standfast.__file__).parent), str(Path(importlib.__file__).parent))


def load_target(target: str) -> Declarations:
    """`target` may end in `:name`, to pick one of several operators."""
    if is_template_folder(target):
        from standfast.controllers.templates import operator_for

        return declarations_of(operator_for(target))
    source, _, attribute = target.rpartition(":")
    if not (source and attribute.isidentifier()):
        source, attribute = target, ""
    names = vars(_load(source))
    found: dict[str, Operator[Any]] = {
        name: value for name, value in names.items() if isinstance(value, Operator)
    }
    if attribute:
        if attribute not in found:
            raise UsageError(
                f"{source} has no Operator called {attribute!r}. It has: {', '.join(found) or 'none'}."
            )
        found = {attribute: found[attribute]}
    if not found:
        raise UsageError(f'{source} has no Operator. Add `operator = Operator("name")` at its top level.')
    if len(set(found.values())) > 1:
        raise UsageError(f"{source} has several Operators. Pick one, as in {source}:{next(iter(found))}.")
    declared = declarations_of(next(iter(found.values())))
    if not (declared.kinds or declared.jobs or declared.has_webhooks):
        raise UsageError(f"Operator {declared.name!r} has nothing to do. Add an @operator.reconcile handler.")
    versions_of(declared.converters)
    declared.defined = [
        whole_class(each)
        for each in names.values()
        if isinstance(each, ResourceMeta) and hasattr(each, "__kind__") and issubclass(each, Resource)
    ]
    return declared


def is_template_folder(target: str) -> bool:
    """Any folder but a Python package."""
    return bool(target) and os.path.isdir(target) and not Path(target, "__init__.py").is_file()  # noqa: PTH112


def _load(source: str) -> ModuleType:
    is_file = source.endswith(".py") or not all(part.isidentifier() for part in source.split("."))
    if is_file and not Path(source).is_file():
        what = "is a folder" if Path(source).is_dir() else "does not exist"
        raise UsageError(f"{source!r} {what}. TARGET is a Python file, a module's name or a template folder.")
    try:
        return _load_file(Path(source).resolve()) if is_file else _load_module(source)
    except SyntaxError as error:
        raise UsageError(f"{error.filename or source}:{error.lineno or 1}: {error.msg}") from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{source}.".startswith(f"{error.name}."):
            raise UsageError(
                f"There is no file or module {source!r}. Give a path such as widgets.py."
            ) from None
        calls = [
            call
            for call in traceback.extract_tb(error.__traceback__)
            if not call.filename.startswith(_NOT_THE_USERS)
        ]
        own = [call for call in calls if "site-packages" not in call.filename] or calls
        where = f"{own[-1].filename}:{own[-1].lineno}" if own else source
        raise UsageError(f"{where}: {describe(error)}") from None


def _load_file(path: Path) -> ModuleType:
    # Under its own name, so that its neighbours can import it; but `operator.py` must not displace Python's.
    is_taken = path.stem in sys.modules or path.stem in sys.stdlib_module_names or "." in path.stem
    name = "standfast_target" if is_taken else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise UsageError("This is not a Python file. TARGET must end in .py, or be a module's name.")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    spec.loader.exec_module(module)
    return module


def _load_module(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    return importlib.import_module(name)
