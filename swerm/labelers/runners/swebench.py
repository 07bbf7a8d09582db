"""The long tail of log formats, which swebench's own parsers read. They come with the `parsers` extra."""

import re
from xml.etree.ElementTree import ParseError

from swerm.errors import UserError, require_extra
from swerm.labelers.runners.base import Cases, Runner, plain_lines
from swerm.labelers.runners.files import Files

# Some versions of PHPUnit put a test's duration after its name.
_DURATION = re.compile(r"\s*\[\s*[\d.]+\s*m?s\s*\]$")


class SwebenchParser(Runner):
    def __init__(self, name: str, files: Files) -> None:
        self._name = f"parse_log_{name}"
        self.files = files

    def lacks(self) -> str:
        try:
            require_extra("parsers", f"`{self._name}`")
        except UserError as error:
            return str(error)
        return ""

    def read_log(self, log: str) -> Cases:
        from swebench.harness.log_parsers import PARSER_REGISTRY  # It takes a second to import.

        try:
            statuses = PARSER_REGISTRY[self._name]("\n".join(plain_lines(log)), None)
        except (ParseError, IndexError):  # The run ended in the middle of its report.
            return []
        return [(_DURATION.sub("", name), status) for name, status in statuses.items()]
