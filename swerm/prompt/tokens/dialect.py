"""Jinja as transformers sets it up for chat templates.

No library can stand in for this file. A plain install lacks transformers, whose import would also add 0.6 s to a
command, and its templates read the real date, which would make counts and scores depend on the day. So the four things
that it adds to Jinja are repeated here, and a test compares the two on every template that TRL ships.
"""

import json
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

TODAY = datetime(2024, 7, 26)
"""What a template is told that the date is, so that no count or score depends on the day. Llama's templates print
this date where they have no clock."""


class _GenerationBlock(Extension):
    """`{% generation %}` marks the assistant's words for trainers, and prints them unchanged."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.Scope(body, lineno=line)


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def plain_jinja() -> ImmutableSandboxedEnvironment:
    environment = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols])
    environment.globals["raise_exception"] = _raise_exception
    return environment


def compile_as_transformers(source: str) -> Template:
    environment = plain_jinja()
    environment.add_extension(_GenerationBlock)
    environment.filters["tojson"] = _tojson
    environment.globals.update(strftime_now=TODAY.strftime, tools=None, documents=None)
    return environment.from_string(source)
