"""Compiles a template so that its own text and its values come out apart.

The YAML is parsed with a placeholder where each value belongs, so no value is ever read as YAML.
"""

import difflib
import itertools
import re
from collections.abc import Iterable
from typing import Any

from jinja2 import Template, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from standfast.controllers.templates.draft import draft
from standfast.controllers.templates.filters import FILTERS, TESTS
from standfast.controllers.templates.folder import Source
from standfast.controllers.templates.strict import Missing, Values, as_text
from standfast.support.errors import UsageError

_NEEDLESS = "Leave out `| {}`: values are put in after the YAML is read, so they need no quotes or indenting"
_CAPTURED = "_captured"
_RAW = " If this is meant as text, put it between {% raw %} and {% endraw %}."
_FOREIGN_TEXT = (
    "unexpected",
    "expected token",
    "Encountered unknown tag",
    "Missing end of comment",
    "this {#",
)
# The shell's length operator is hidden from the lexer, behind a character that no YAML may hold.
_LENGTH, _HIDDEN_LENGTH = "${#", "$\0#"


def compile_template(source: Source) -> Template:
    try:
        text = source.text.replace(_LENGTH, _HIDDEN_LENGTH)
        _check_comments(text)
        tree = _Separator().visit(_ENVIRONMENT.parse(text))
        return _ENVIRONMENT.from_string(tree.set_environment(_ENVIRONMENT))
    except TemplateSyntaxError as error:
        cause = f"{str(error.message).rstrip('.')}."
        if cause == "unexpected '.'.":
            cause += " Templates are Jinja: write values.x for Helm's .Values.x."
        if cause.startswith(_FOREIGN_TEXT):
            cause += _RAW
        raise UsageError(f"{source.path}, line {error.lineno}: {cause}") from None
    except (RecursionError, SyntaxError, MemoryError, ValueError):
        raise UsageError(
            f"{source.path} is nested too deeply, or holds too long a number. Simplify it."
        ) from None


def _check_comments(text: str) -> None:
    """Text such as `{#id}` opens a comment, which would run on in silence to the next real one's end."""
    for (_, _, opener), (line, kind, value) in itertools.pairwise(_ENVIRONMENT.lex(text)):
        if kind == "comment" and opener.endswith("#") and re.match(r"(?s)\S.*\{#|[^\s{}]*\}.*\n", value):
            raise TemplateSyntaxError("this {# starts a comment that runs on over other text", line)


class _ShowLengths(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        for token in stream:
            is_text = token.type in ("data", "string")
            yield token._replace(value=token.value.replace(_HIDDEN_LENGTH, _LENGTH)) if is_text else token


class _DropTagLines(Extension):
    """A `{% tag %}` alone on its line leaves no empty line behind. Any other leaves its line as it is."""

    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        tokens = list(stream)
        texts = [token.value if token.type == "data" else None for token in tokens]
        opened = 0
        for index, token in enumerate(tokens):
            if token.type == "block_begin":
                opened = index
            elif token.type == "block_end" and index + 1 < len(tokens):
                before, after = texts[opened - 1] if opened else "", texts[index + 1]
                starts_line = before is not None and re.search(
                    r"\n[ \t]*\Z" if opened > 1 else r"(\A|\n)[ \t]*\Z", before[-500:]
                )
                if starts_line and after and (rest := re.match(r"[ \t]*\n", after)):
                    tokens[index + 1] = Token(tokens[index + 1].lineno + 1, "data", after[rest.end() :])
                    if opened:
                        tokens[opened - 1] = tokens[opened - 1]._replace(
                            value=tokens[opened - 1].value.rstrip(" \t")
                        )
        return tokens


class _Separator(NodeTransformer):
    """Sends output to the draft. What a macro, `set` or `filter` block gathers is one value, as text."""

    def __init__(self) -> None:
        self._is_gathering = False

    def visit_Output(self, node: nodes.Output) -> Any:  # noqa: N802
        self.generic_visit(node)
        if self._is_gathering:
            node.nodes = [_call("as text", each) for each in node.nodes]
            return node
        return [_to_draft(each) for each in node.nodes]

    def _gather(self, node: nodes.Node) -> Any:
        was_gathering, self._is_gathering = self._is_gathering, True
        self.generic_visit(node)
        self._is_gathering = was_gathering
        if was_gathering or isinstance(node, nodes.Macro | nodes.AssignBlock):
            return node
        stored = nodes.AssignBlock(nodes.Name(_CAPTURED, "store"), None, [node], lineno=node.lineno)
        return [stored, _to_draft(nodes.Name(_CAPTURED, "load", lineno=node.lineno))]

    visit_Macro = visit_AssignBlock = visit_FilterBlock = visit_CallBlock = _gather  # noqa: N815

    def _refuse(self, node: nodes.Node) -> Any:
        raise TemplateSyntaxError(
            "include, import, extends, block and autoescape are not supported", node.lineno
        )

    visit_Include = visit_Import = visit_FromImport = visit_Extends = _refuse  # noqa: N815
    visit_Block = visit_ScopedEvalContextModifier = _refuse  # noqa: N815

    def visit_For(self, node: nodes.For) -> Any:  # noqa: N802
        if node.recursive:
            raise TemplateSyntaxError("recursive loops are not supported", node.lineno)
        return self.generic_visit(node)

    def visit_Filter(self, node: nodes.Filter) -> Any:  # noqa: N802
        if node.name in ("quote", "nindent"):
            raise TemplateSyntaxError(_NEEDLESS.format(node.name), node.lineno)
        if node.name not in FILTERS:  # Jinja lets one pass inside a branch
            close = difflib.get_close_matches(node.name.lower(), FILTERS, 1, 0.75)
            hint = f". The nearest is {close[0]}" if close else ""
            raise TemplateSyntaxError(f"there is no filter called {node.name}{hint}", node.lineno)
        return self.generic_visit(node)

    def visit_Concat(self, node: nodes.Concat) -> Any:  # noqa: N802
        node.nodes = [_call("as text", self.visit(each)) for each in node.nodes]
        return node

    def visit_Getattr(self, node: nodes.Getattr) -> Any:  # noqa: N802
        """`values.items` is the key, and only `values.items()` is the method."""
        return nodes.Getitem(self.visit(node.node), nodes.Const(node.attr), "load", lineno=node.lineno)

    def visit_Call(self, node: nodes.Call) -> Any:  # noqa: N802
        callee = node.node
        self.generic_visit(node)
        if isinstance(callee, nodes.Getattr) and isinstance(node.node, nodes.Getitem):
            node.node = nodes.Getattr(node.node.node, callee.attr, "load", lineno=callee.lineno)
        return node


def _to_draft(node: nodes.Expr) -> nodes.ExprStmt:
    line = nodes.Const(node.lineno)
    if isinstance(node, nodes.TemplateData):
        return nodes.ExprStmt(_call("draft text", nodes.Const(node.data), line), lineno=node.lineno)
    if isinstance(node, nodes.Filter) and node.name == "indent":
        raise TemplateSyntaxError(_NEEDLESS.format(node.name), node.lineno)
    return nodes.ExprStmt(_call("draft value", _call("draft mark", line), node, line), lineno=node.lineno)


def _call(hook: str, first: nodes.Expr, *more: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(first, hook, list(more), [], None, None, lineno=first.lineno)


class _Environment(ImmutableSandboxedEnvironment):
    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(argument, Undefined):
            return argument
        if isinstance(obj, Values):
            return obj.look_up(argument)
        if isinstance(obj, Undefined):
            return obj[argument] if type(obj) is not Undefined else obj
        if isinstance(obj, dict):
            return obj[argument] if argument in obj else Missing(hint=f"the key {argument} is missing")
        if isinstance(obj, str | int | float | list) and isinstance(argument, str):
            return Missing(hint=f"the key {argument} is missing, as what should hold it is not a map")
        found = super().getitem(obj, argument)
        return (
            Missing(hint=f"there is no item {argument}")
            if isinstance(found, Missing) and not found._path
            else found
        )


_ENVIRONMENT = _Environment(
    undefined=Missing, extensions=[_DropTagLines, _ShowLengths], keep_trailing_newline=True, optimized=False
)
_ENVIRONMENT.globals.pop("lipsum")
_ENVIRONMENT.tests = TESTS
# No template can name these. Taking the context keeps Jinja from working them out while it compiles.
_ENVIRONMENT.filters = FILTERS | {
    "as text": pass_context(lambda _, value: as_text(value)),
    "draft text": pass_context(lambda _, text, line: draft.get().add_text(text, line)),
    "draft mark": pass_context(lambda *_: draft.get().mark()),
    "draft value": pass_context(lambda _, mark, value, line: draft.get().add_value(mark, value, line)),
}
