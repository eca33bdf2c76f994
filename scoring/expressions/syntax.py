"""The syntax tree of a user's SQL expression, from DuckDB's parser. Nothing here runs the SQL."""

import json
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from manymaps.errors import InputError
from manymaps.scoring.engine import connect

MAX_LENGTH = 10_000  # characters
MAX_DEPTH = 100
PREFIX = "SELECT "
QUOTING = 'A name that is not a plain word, or that SQL reserves, needs double quotes, as in "ALL".'
Node = dict[str, Any]


@cache
def _parser() -> duckdb.DuckDBPyConnection:
    return connect(threads=1, enable_external_access=False)


def _statements(text: str) -> dict[str, Any]:
    query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
    with _parser().cursor() as cursor:
        return json.loads(cursor.execute(query, [PREFIX + text]).fetchall()[0][0])


def parse(text: str) -> Node:
    """The tree of one expression. Anything more, such as a FROM clause, is refused."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"it has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    if not text.strip():
        raise InputError("it is empty.")
    try:
        text.encode()
        parsed = _statements(text)
    except UnicodeEncodeError:  # as from a command line in another encoding
        raise InputError("it has a character that is not Unicode text.") from None
    except RecursionError:
        raise _too_deep() from None
    if parsed["error"] and parsed["error_type"] != "parser":  # as for a statement that is no query
        raise _not_one()
    if parsed["error"]:
        place = int(parsed.get("position", len(PREFIX)))
        raise InputError(
            f"{parsed['error_message'].rstrip('.')}.", *_pointing(text, place), QUOTING
        )
    (select, *others), plain = [each["node"] for each in parsed["statements"]], _plain_select()
    expressions = select.pop("select_list", [])
    if others or len(expressions) != 1 or select != plain or "alias" in expressions[0]:
        raise _not_one()
    if _depth(expressions[0]) > MAX_DEPTH:
        raise _too_deep()
    if mark := next((n for n in nodes(expressions[0]) if n["class"] == "PARAMETER"), None):
        raise fault_at(text, mark, "it cannot have a parameter, such as ? or $name.")
    return expressions[0]


@cache
def select_list(query: str) -> dict[str, Node]:
    """The trees of the columns of one of our own queries, by their names."""
    body = query[query.index(PREFIX.strip() + "\n") + len(PREFIX) :]
    columns = _statements(body)["statements"][0]["node"]["select_list"]
    return {each.get("alias") or each["column_names"][-1]: each for each in columns}


@cache
def _plain_select() -> dict[str, Any]:
    select = _statements("1")["statements"][0]["node"]
    return {key: value for key, value in select.items() if key != "select_list"}


def _not_one() -> InputError:
    return InputError("it must be one expression, and not a list or a query.")


def _too_deep() -> InputError:
    return InputError(f"it nests more than {MAX_DEPTH} operations.", "Split it into parts.")


def _children(value: Any) -> Iterator[Node]:
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, dict) and "class" in part:
            yield part
        elif isinstance(part, dict | list):
            yield from _children(part)


def _depth(node: Node) -> int:
    level, depth = [node], 0
    while level:
        level, depth = [child for each in level for child in _children(each)], depth + 1
    return depth


def nodes(node: Node) -> Iterator[Node]:
    """The node and all below it, each before its children."""
    yield node
    for child in _children(node):
        yield from nodes(child)


def fault_at(text: str, node: Node, fault: str, fix: str = "") -> InputError:
    """An error that shows where in `text` the node is."""
    return InputError(fault, *_pointing(text, node["query_location"]), fix)


def _pointing(text: str, place: int) -> list[str]:
    """The text around a byte of the parsed statement, and a line with a mark under that byte."""
    before = text.encode()[: max(0, place - len(PREFIX))].decode(errors="ignore")
    start = max(0, len(before) - 50)
    shown = "".join(" " if each.isspace() else each for each in text[start : start + 90])
    return [f"  {shown}", f"  {' ' * (len(before) - start)}^"]
