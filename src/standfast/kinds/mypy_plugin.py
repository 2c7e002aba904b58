"""Tells mypy that a kind's `status` may be left out, which no annotation can say."""

from collections.abc import Callable

from mypy.nodes import ARG_NAMED_OPT, TypeInfo
from mypy.plugin import FunctionSigContext, Plugin
from mypy.types import FunctionLike


class _KindsPlugin(Plugin):
    def get_function_signature_hook(
        self, fullname: str
    ) -> Callable[[FunctionSigContext], FunctionLike] | None:
        symbol = self.lookup_fully_qualified(fullname) if "." in fullname else None
        cls = symbol.node if symbol else None
        is_kind = isinstance(cls, TypeInfo) and cls.has_base("standfast.kinds.base.resource.Resource")
        return _with_optional_status if is_kind else None


def _with_optional_status(context: FunctionSigContext) -> FunctionLike:
    signature = context.default_signature
    kinds = [
        ARG_NAMED_OPT if name == "status" and kind.is_named() else kind
        for name, kind in zip(signature.arg_names, signature.arg_kinds, strict=True)
    ]
    return signature.copy_modified(arg_kinds=kinds)


def plugin(version: str) -> type[Plugin]:
    return _KindsPlugin
