"""Python's syntax."""

import builtins
import re
import symtable
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache

import tree_sitter_python
from tree_sitter import Node

from sparring.languages.language import Language
from sparring.languages.syntax import Edit, Source, parse, splice

_QUERY = """
(function_definition) @function
(class_definition) @class
(block) @block
[(elif_clause) (else_clause) (except_clause) (case_clause)] @branch
[(if_statement condition: (_) @condition) (elif_clause condition: (_) @condition)]
(comparison_operator operators: _ @operator)
(binary_operator operator: _ @operator)
(boolean_operator operator: _ @operator)
(augmented_assignment operator: _ @operator)
[(true) (false) (break_statement) (continue_statement)] @operator
(call function: [(identifier) @operator (attribute attribute: (identifier) @operator)])
(integer) @number
(keyword_argument) @argument
(assignment left: (identifier) @local)
(identifier) @name
(module (expression_statement (assignment left: (identifier) @export)))
(module (import_from_statement name: [(dotted_name) @export (aliased_import alias: (_) @export)]))
(class_definition body: (block (expression_statement (assignment left: (identifier) @export))))
(assignment left: (attribute object: (identifier) attribute: (identifier) @export))
[(comment) (type) (pass_statement) (expression_statement . [(string) (ellipsis)] .)] @inert
"""
_PAIRS = """< <=|> >=|== !=|is,is not|in,not in|and or|+ -|* //|+= -=|True False|break continue|min max|any all
startswith endswith|lstrip rstrip|lower upper|find rfind|split rsplit|partition rpartition|keys values"""


def _swaps() -> dict[str, tuple[str, ...]]:
    pairs = [pair.split("," if "," in pair else " ") for pair in re.split(r"[|\n]", _PAIRS)]
    return {a: (b,) for pair in pairs for a, b in (pair, pair[::-1])}


def _is_variable(name: Node) -> bool:
    parent = name.parent
    if not parent or parent.type in ("global_statement", "nonlocal_statement", "dotted_name"):
        return False
    is_label = name in (parent.child_by_field_name("attribute"), parent.child_by_field_name("name"))
    while parent and parent.type not in ("function_definition", "class_definition"):
        parent = parent.parent
    return not is_label and parent is not None and parent.type == "function_definition"


def _mend(before: Source, data: bytes) -> bytes:
    """Drop the imports and `__all__` entries that only the removed code needed."""
    old, new = _words(before.data), _words(data)
    suspects = {word for word in old if new[word] < old[word] and new[word] == 1}
    if not suspects & _words(b" ".join(map(before.text, _imports_and_exports(before)))).keys():
        return data
    source = parse(PYTHON, data)
    for statement in _imports_and_exports(source):
        listing = (
            statement.named_children[0].child_by_field_name("right") if b"__all__" in source.text(statement) else None
        )
        items = (
            [n for n in listing.named_children if not n.is_extra]
            if listing
            else statement.children_by_field_name("name")
        )
        for item in items:
            bound = source.text(item.child_by_field_name("alias") or item).strip(b"'\"").partition(b".")[0]
            if bound in suspects:
                return _mend(before, _without_item(source, statement, items, item))
    return data


def _imports_and_exports(source: Source) -> Iterator[Node]:
    for node in source.root.named_children:
        if node.type in ("import_statement", "import_from_statement") or source.text(node).startswith(b"__all__ ="):
            yield node


def _without_item(source: Source, statement: Node, items: list[Node], item: Node) -> bytes:
    if len(items) == 1:
        return source.without([statement])
    index = items.index(item)
    if index + 1 < len(items):
        return splice(source.data, [Edit(item.start_byte, items[index + 1].start_byte)])
    return splice(source.data, [Edit(items[index - 1].end_byte, item.end_byte)])


@lru_cache(maxsize=16)
def _words(data: bytes) -> Counter[bytes]:
    return Counter(re.findall(rb"\w+", data))


@lru_cache(maxsize=16)
def _undefined(data: bytes) -> frozenset[str] | None:
    """The global names that a file uses and does not bind, or nothing if it does not compile."""
    try:
        with warnings.catch_warnings(action="ignore"):
            pending = [module := symtable.symtable(data, "", "exec")]  # type: ignore[arg-type]
    except SyntaxError, ValueError:
        return None
    used = set()
    while pending:
        table = pending.pop()
        pending += table.get_children()
        used |= {symbol.get_name() for symbol in table.get_symbols() if symbol.is_referenced() and symbol.is_global()}
    bound = {symbol.get_name() for symbol in module.get_symbols() if symbol.is_assigned() or symbol.is_imported()}
    return frozenset(used - bound - vars(builtins).keys())


def _is_sound(before: bytes, after: bytes) -> bool:
    old, new = _undefined(before), _undefined(after)
    return old is None or (new is not None and new <= old)


def _docstrings(source: Source) -> Iterator[tuple[str, Node, bool]]:
    """For the module and each definition: its name, its first statement, and whether that is a string."""
    for name, node in [("", None), *source.definitions.items()]:
        block = node.child_by_field_name("body") if node else source.root
        if first := next((n for n in block.named_children if not n.is_extra), None) if block else None:
            yield name, first, first.type == "expression_statement" and first.named_children[0].type == "string"


def _doctests(source: Source) -> dict[str, bytes]:
    texts = {name: source.text(node) for name, node, is_string in _docstrings(source) if is_string}
    return {name: text for name, text in texts.items() if b">>>" in text}


def _graft(source: Source, tests: Mapping[str, bytes]) -> bytes:
    edits = []
    for name, first, is_string in _docstrings(source):
        if name in tests and is_string:
            edits.append(Edit(first.start_byte, first.end_byte, tests[name]))
        elif name in tests:
            gap = b"; " if source.indent(first).strip() else source.newline + source.indent(first)
            edits.append(Edit(first.start_byte, first.start_byte, tests[name] + gap))
        elif is_string and b">>>" in (text := source.text(first)):
            edits.append(Edit(first.start_byte, first.end_byte, _without_examples(text)))
    return splice(source.data, edits)


def _without_examples(docstring: bytes) -> bytes:
    opening = re.match(rb"""\w*('''|\"\"\"|['"])""", docstring)
    assert opening
    body = docstring[opening.end() : -len(opening[1])]
    # An example runs to the next blank line.
    prose = re.sub(rb"\s*>>>[^\r\n]*(?:\r?\n[ \t]*\S[^\r\n]*)*", b"", body)
    return opening[0] + prose + opening[1]


PYTHON = Language(
    name="python",
    suffixes=(".py",),
    grammar=tree_sitter_python.language,
    query=_QUERY,
    wrappers=frozenset({"decorated_definition"}),
    swaps=_swaps(),
    negation="not ",
    comment="#",
    no_op="pass",
    never="if False:",
    abort='__import__("os")._exit(97)',
    is_variable=_is_variable,
    mend=_mend,
    is_sound=_is_sound,
    inline_tests=_doctests,
    graft=_graft,
)
