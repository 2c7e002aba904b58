"""Compiles a template so that its own text and its values come out apart.

The YAML is parsed with a placeholder where each value belongs, so no value is ever read as YAML.
"""

import contextlib
import difflib
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, cast

from jinja2 import Template, TemplateSyntaxError, Undefined, nodes, pass_context
from jinja2.environment import TemplateModule
from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import missing
from jinja2.visitor import NodeTransformer

from standfast.controllers.templates.filters import FILTERS, TESTS
from standfast.controllers.templates.functions import FUNCTIONS, calls
from standfast.controllers.templates.job import Source
from standfast.controllers.templates.pieces import Edge, Piece, Text, gather, slot
from standfast.controllers.templates.strict import Missing, Place, Values, as_text, findings, use
from standfast.support.errors import UsageError

_NEEDLESS = "Leave out `| {}`: values are put in after the YAML is read, so they need no quotes or indenting"
_CAPTURED = "_captured"
_JINJAS_OWN = ("_loop_vars", "_block_vars")  # it adds these to a call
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

_Reference = nodes.Include | nodes.Import | nodes.FromImport


class Templates:
    """A folder's templates and helpers, which can reach each other and nothing else."""

    def __init__(self, sources: Iterable[Source]) -> None:
        """Raises `UsageError` with every file that does not compile."""
        self._environment = environment = _Environment()
        self.literals: set[str] = set()
        faults = []
        for source in sources:
            try:
                with _explained(source):
                    tree = _parse(source)
                    self.literals.update(str(each.value) for each in tree.find_all(nodes.Const))
                    tree = _Separator(source.path).visit(tree).set_environment(environment)
                    code = environment.compile(tree, source.path, source.path)
                environment.compiled[source.path] = Template.from_code(environment, code, environment.globals)
            except UsageError as error:
                faults.append(str(error))
        if faults:
            raise UsageError("\n".join(faults))

    def pieces(self, path: str, **variables: Any) -> Iterator[str]:
        return self._environment.compiled[path].generate(variables)


def references(source: Source) -> list[tuple[str, int]]:
    """The files that it includes or imports, each with the line. A fault is left for `Templates` to tell."""
    if "include" in source.text or "import" in source.text:
        with contextlib.suppress(UsageError), _explained(source):
            tags = _parse(source).find_all((nodes.Include, nodes.Import, nodes.FromImport))
            return [(_name_in(cast("_Reference", tag)), tag.lineno) for tag in tags]
    return []


def _name_in(tag: _Reference) -> str:
    """So no value can choose a file, and every one is checked at the start."""
    if not (isinstance(tag.template, nodes.Const) and isinstance(tag.template.value, str)):
        cause = "a file's name cannot be computed. Write it in quotes, and choose with {% if %}"
        raise TemplateSyntaxError(cause, tag.lineno)
    return tag.template.value


def _parse(source: Source) -> nodes.Template:
    text = source.text.replace(_LENGTH, _HIDDEN_LENGTH)
    _check_comments(text)
    return _PARSER.parse(text)


@contextlib.contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        yield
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
    for (_, _, opener), (line, kind, value) in itertools.pairwise(_PARSER.lex(text)):
        if kind == "comment" and opener.endswith("#") and re.match(r"(?s)\S.*\{#|[^\s{}]*\}.*\n", value):
            raise TemplateSyntaxError("this {# starts a comment that runs on over other text", line)


class _ShowLengths(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        for token in stream:
            is_text = token.type in ("data", "string")
            yield token._replace(value=token.value.replace(_HIDDEN_LENGTH, _LENGTH)) if is_text else token


class _DropTagLines(Extension):
    """A `{% tag %}` alone on its line leaves no empty line behind, unless it is an include."""

    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        tokens = list(stream)
        texts = [token.value if token.type == "data" else None for token in tokens]
        opened = 0
        for index, token in enumerate(tokens):
            if token.type == "block_begin":
                opened = index
            elif (
                token.type == "block_end"
                and index + 1 < len(tokens)
                and tokens[opened + 1].value != "include"
            ):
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
    """Makes pieces of the output. What a macro, `set` or `filter` block gathers is one value."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._is_gathering = False

    def visit_Output(self, node: nodes.Output) -> Any:  # noqa: N802
        self.generic_visit(node)
        return [self._piece(each) for each in node.nodes]

    def _piece(self, node: nodes.Expr) -> nodes.Output:
        place = nodes.Const(self._path), nodes.Const(node.lineno)
        if isinstance(node, nodes.TemplateData):
            return _output("text piece", node.lineno, nodes.Const(node.data), *place)
        if self._is_gathering:
            return _output("value piece", node.lineno, nodes.Const(None), node, *place)
        if isinstance(node, nodes.Filter) and node.name == "indent":
            raise TemplateSyntaxError(_NEEDLESS.format(node.name), node.lineno)
        return _output("value piece", node.lineno, _call("problems so far", nodes.Const(None)), node, *place)

    def _gather(self, node: nodes.Node) -> Any:
        was_gathering, self._is_gathering = self._is_gathering, True
        self.generic_visit(node)
        self._is_gathering = was_gathering
        if was_gathering or isinstance(node, nodes.Macro | nodes.AssignBlock):
            return node
        stored = nodes.AssignBlock(nodes.Name(_CAPTURED, "store"), None, [node], lineno=node.lineno)
        return [stored, self._piece(nodes.Name(_CAPTURED, "load", lineno=node.lineno))]

    visit_Macro = visit_AssignBlock = visit_FilterBlock = visit_CallBlock = _gather  # noqa: N815

    def _refuse(self, node: nodes.Node) -> Any:
        raise TemplateSyntaxError("extends, block and autoescape are not supported", node.lineno)

    visit_Extends = visit_Block = visit_ScopedEvalContextModifier = _refuse  # noqa: N815

    def visit_Include(self, node: nodes.Include) -> Any:  # noqa: N802
        _name_in(node)
        if node.ignore_missing or not node.with_context:
            raise TemplateSyntaxError("`ignore missing` and `without context` are not supported", node.lineno)
        opening, closing = (_output("edge piece", node.lineno, nodes.Const(each)) for each in (True, False))
        return [opening, node, closing]

    def _import(self, node: nodes.Import | nodes.FromImport) -> Any:
        _name_in(node)
        node.with_context = True  # or Jinja would hide the values, and share one module among all configs
        return node

    visit_Import = visit_FromImport = _import  # noqa: N815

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
        if node.name == "fromyaml" and isinstance(node.node, nodes.Concat):
            cause = "what `~` joins would be read as YAML. Write that YAML in a macro, whose values stay data"
            raise TemplateSyntaxError(cause, node.lineno)
        self.generic_visit(node)
        if node.name == "regex_replace" and len(node.args) > 1:
            node.args[1] = _replacement(node.args[1])
        return node

    def visit_Concat(self, node: nodes.Concat) -> Any:  # noqa: N802
        node.nodes = [
            each if _is_literal(each) else _call("as text", self.visit(each)) for each in node.nodes
        ]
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


def _is_literal(node: nodes.Expr) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)


def _replacement(node: nodes.Expr) -> nodes.Expr:
    """Only what the template itself says can refer to a group. A value's backslash is a backslash."""
    parts = node.nodes if isinstance(node, nodes.Concat) else [node]
    return nodes.Concat([each if _is_literal(each) else _call("no groups", each) for each in parts])


def _output(hook: str, line: int, *arguments: nodes.Expr) -> nodes.Output:
    call = _call(hook, *arguments)
    call.lineno = line
    return nodes.Output([call], lineno=line)


def _call(hook: str, first: nodes.Expr, *more: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(first, hook, list(more), [], None, None, lineno=first.lineno)


# No template can name these. Taking the context keeps Jinja from working them out while it compiles.
_HOOKS = {
    "as text": pass_context(lambda _, value: as_text(value)),
    "no groups": pass_context(lambda _, value: as_text(value).replace("\\", "\\\\")),
    "problems so far": pass_context(lambda *_: len(findings.get().problems)),
    "edge piece": pass_context(lambda _, opens: Piece.of(Edge(opens))),
    "text piece": pass_context(lambda _, text, *at: Piece.of(Text(text, Place(*at)))),
    "value piece": pass_context(lambda _, mark, value, *at: Piece.of(slot(value, Place(*at), mark))),
}


class _Environment(ImmutableSandboxedEnvironment):
    concat = staticmethod(gather)  # type: ignore[assignment]

    def __init__(self) -> None:
        extensions = [_DropTagLines, _ShowLengths]
        super().__init__(
            undefined=Missing, extensions=extensions, keep_trailing_newline=True, optimized=False
        )
        self.globals.pop("lipsum")
        self.tests = TESTS
        self.filters = FILTERS | _HOOKS
        self.compiled: dict[str, Template] = {}

    def get_template(self, name: Any, *_: Any, **__: Any) -> Template:
        return self.compiled[name]

    def call(self, context: Any, obj: Any, /, *arguments: Any, **options: Any) -> Any:
        """Our functions are no globals, so a template's own `checksum` is undefined until it sets it."""
        if not (
            isinstance(obj, Missing) and obj._undefined_name in FUNCTIONS and obj._undefined_obj is missing
        ):
            return super().call(context, obj, *arguments, **options)
        options = {name: value for name, value in options.items() if name not in _JINJAS_OWN}
        if stand_ins := [use(each) for each in (*arguments, *options.values()) if isinstance(each, Missing)]:
            return stand_ins[0]
        return FUNCTIONS[obj._undefined_name](calls.get(), *arguments, **options)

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
        if isinstance(obj, TemplateModule):
            return found
        return (
            Missing(hint=f"there is no item {argument}")
            if isinstance(found, Missing) and not found._path
            else found
        )


_PARSER = _Environment()
