"""Writes the manual's reference from the code: a study's keys, the commands and the Python API."""

import ast
import inspect
import json
import re
import textwrap
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

import manymaps
from manymaps.analysis import figures
from manymaps.api.chain import Plan
from manymaps.api.check import Check
from manymaps.api.nestings import ExactNestings
from manymaps.cli import app
from manymaps.geography.settings import StateSettings
from manymaps.sampler.methods import METHODS
from manymaps.sampler.settings import SEARCH_ONLY, EnsembleSettings
from manymaps.study.tables import Weights, keys_of

NOTICE = "<!-- `make docs` writes this page from the code. Edit the code, and not the page. -->"
RETURNED = (Plan, Check, ExactNestings)  # classes that the API returns and does not export
# Members that the package's own modules share, and that are no part of the API.
INTERNAL = {"Results.reading", "Results.views", "DualGraph.name_edges", "DualGraph.name_units"}


def write_reference(folder: Path) -> None:
    """Write each page that has changed."""
    for name, blocks in {"keys": keys(), "commands": commands(), "api": api()}.items():
        page, text = folder / f"{name}.md", "\n\n".join([*blocks, NOTICE]) + "\n"
        if not page.exists() or page.read_text("utf-8") != text:
            page.write_text(text, "utf-8")


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |" for line in lines)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def keys() -> Iterator[str]:
    """The page of every key that a study can have, block by block."""
    yield "# Study keys"
    yield (
        "A study is a TOML file with a table for each state, ensemble and search."
        " [Study files](../studies.md) explains it, and the [glossary](../glossary.md) defines the"
        " terms. A key may be left out unless this page, or its method, says that it is required."
    )
    shown: set[type[BaseModel]] = set()
    yield "## States"
    yield "A `[states.NAME]` table names a map and its columns. [Inputs](../inputs.md) has the formats."
    yield from _keys(StateSettings, StateSettings.model_fields, shown)

    taken = {name: keys_of(name, is_search=False) for name in METHODS}
    shared = [k for k in EnsembleSettings.model_fields if any(k in own for own in taken.values())]
    takers = {key: [name for name in METHODS if key in taken[name]] for key in shared}
    yield "## Ensembles"
    yield (
        "An `[ensembles.NAME]` table asks for a sample of plans. Its `method` is one of"
        f" {_code(METHODS)}, and each has [keys of its own](#methods) besides these."
    )
    yield from _keys(EnsembleSettings, shared, shown, takers)
    # A study's `weights` is expanded into names before the ensemble's model sees it.
    yield from _inner_keys(Weights, "weights", shown)

    yield "## Methods"
    for name, method in METHODS.items():
        yield f"### `{name}`"
        yield method.description
        if method.Settings.NEEDS:
            yield f"It requires {_code(method.Settings.NEEDS)}."
        if own := [key for key in taken[name] if _is_own(method.Settings, key)]:
            yield from _keys(method.Settings, own, shown)

    searchers = [name for name, method in METHODS.items() if method.can_search]
    lacking = [key for key in shared if all(key not in keys_of(m, True) for m in takers[key])]
    yield "## Searches"
    yield (
        "A `[searches.NAME]` table asks for one extreme plan. Its `method` is one of"
        f" {_code(searchers)}. It takes that method's keys, except {_code(lacking)}, and also these."
    )
    yield from _keys(EnsembleSettings, SEARCH_ONLY, shown)


def _is_own(model: type[EnsembleSettings], key: str) -> bool:
    """Whether a method adds a key, or redefines a shared one."""
    declarer = next(cls for cls in model.__mro__ if key in inspect.get_annotations(cls))
    return declarer is not EnsembleSettings


def _keys(
    model: type[BaseModel],
    names: Iterable[str],
    shown: set[type[BaseModel]],
    takers: dict[str, list[str]] | None = None,
) -> Iterator[str]:
    """A table of some keys of a model, and then one for each table that those keys can hold."""
    fields = {name: model.model_fields[name] for name in names}
    header = ["key", "default", "meaning"]
    rows = [[f"`{name}`", _default(field), _meaning(field)] for name, field in fields.items()]
    if takers:
        header.append("methods")
        for row, name in zip(rows, fields, strict=True):
            row.append("all" if len(takers[name]) == len(METHODS) else _code(takers[name]))
    yield _table(header, rows)
    for name, field in fields.items():
        for part in _parts(field.annotation):
            if inspect.isclass(part) and issubclass(part, BaseModel) and part not in shown:
                yield from _inner_keys(part, name, shown)


def _inner_keys(model: type[BaseModel], key: str, shown: set[type[BaseModel]]) -> Iterator[str]:
    shown.add(model)
    yield f"### Keys in `{key}`"
    yield inspect.getdoc(model) or ""
    yield from _keys(model, model.model_fields, shown)


def _parts(annotation: Any) -> Iterator[Any]:
    """A type, and each type that it is made of."""
    yield annotation
    for argument in get_args(annotation):
        yield from _parts(argument)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = field.get_default(call_default_factory=True)
    least = max((getattr(limit, "ge", 0) for limit in field.metadata), default=0)
    is_placeholder = type(default) is int and default < least  # such as 0 districts
    if default in (None, [], {}, "") or is_placeholder or isinstance(default, BaseModel):
        return ""
    return f"`{json.dumps(default)}`"


def _meaning(field: FieldInfo) -> str:
    literals = [part for part in _parts(field.annotation) if get_origin(part) is Literal]
    choices = _code(json.dumps(value) for part in literals for value in get_args(part))
    meaning = field.description or ""
    return f"{meaning} Values: {choices}.".strip() if choices else meaning


def commands() -> Iterator[str]:
    """The page of every command, as its `--help` describes it, block by block."""
    yield "# Commands"
    yield (
        "A study is the TOML file that says what to draw, and OUT is the folder or S3 address that"
        " holds its results. The [glossary](../glossary.md) defines the other terms. Results go to"
        " stdout, and notes to stderr. The exit status is 2 for wrong input, and 1 for a run that"
        " failed."
    )
    group: Any = get_command(app)
    parent = group.context_class(group, info_name="manymaps", terminal_width=96)
    for name, command in sorted(group.commands.items()):
        if not command.hidden:
            context = command.context_class(command, parent, info_name=name)
            yield f"## `{name}`"
            yield f"```text\n{command.get_help(context)}\n```"


def api() -> Iterator[str]:
    """The page of every public function and class, block by block."""
    yield "# Python API"
    yield (
        "A `study` is a TOML file that says what to draw, or a dictionary of the same shape. OUT, or"
        " `out`, is the folder or S3 address that holds its results. The [glossary](../glossary.md)"
        " defines the other terms, and [Python](../python.md) has examples."
    )
    yield "`manymaps.__version__` is the installed version, as text."
    public = [getattr(manymaps, name) for name in manymaps.__all__]
    yield "## Functions"
    yield "These are in `manymaps`."
    for function in filter(inspect.isfunction, public):
        yield from _function(function)
    for cls in (*filter(inspect.isclass, public), *RETURNED):
        yield from _class(cls)
    yield "## Figures"
    yield f"These are in `{figures.__name__}`. {inspect.getdoc(figures)}"
    for name in figures.__all__:
        yield from _function(getattr(figures, name))


def _class(cls: type) -> Iterator[str]:
    """A class, with those of its public members that have a docstring."""
    yield f"## `{cls.__name__}`"
    if cls in (manymaps.Chain, manymaps.Results):  # those that a user makes
        yield _signature(cls.__init__, cls.__name__)
    yield _docstring(cls)
    for name, member in inspect.getmembers_static(cls):
        function = getattr(cls, name, None)
        if name.startswith("_") or hasattr(Exception, name) or not function.__doc__:
            continue
        if f"{cls.__name__}.{name}" in INTERNAL:
            continue
        if isinstance(member, property | cached_property):
            yield f"### `{cls.__name__}.{name}`"
            yield _docstring(function)
        elif inspect.isroutine(function):
            yield from _function(function, f"{cls.__name__}.")


def _function(function: Any, owner: str = "") -> Iterator[str]:
    yield f"### `{owner}{function.__name__}`"
    yield _signature(function, function.__name__)
    yield _docstring(function)


def _docstring(documented: Any) -> str:
    """A docstring as Markdown, in which a section such as `Args:` becomes a list."""

    def as_markdown(section: re.Match[str]) -> str:
        body = re.sub(r"\n +", " ", textwrap.dedent(section[2]))
        return f"**{section[1]}**\n\n" + re.sub(r"(?m)^(\w+):", r"- `\1`:", body)

    return re.sub(r"(?m)^(\w+):\n((?:    .*\n?)+)", as_markdown, inspect.getdoc(documented) or "")


def _signature(function: Any, name: str) -> str:
    """A function's signature as its source has it, where types keep their short names."""
    node: Any = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    arguments = re.sub(r": '(.*?)'", r": \1", ast.unparse(node.args)).replace("=", " = ")
    result = "" if node.name == "__init__" else f" -> {ast.unparse(node.returns)}".replace("'", "")
    if len(name + arguments + result) > 90:
        one_a_line = re.sub(r", (?=\*|\w+:)", ",\n    ", arguments)
        arguments = f"\n    {one_a_line},\n"
    return f"```py\n{name}({arguments}){result}\n```"
