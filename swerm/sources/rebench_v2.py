"""SWE-rebench V2. Its commands name their tests and do their own building, and it has no install step."""

from swerm.records import Task
from swerm.sources.own import install_config
from swerm.sources.rows import Refused, as_script, make_task, parser_name
from swerm.support.files import Row

# Of other languages, we cannot tell tests from source.
_LANGUAGES = {"python", "go", "rust", "js", "javascript", "ts", "typescript", "java", "c", "cpp", "c++", "ruby", "php"}


def recognises(row: Row) -> bool:
    return bool(row.get("install_config")) and "language" in row and not row.get("docker_image")


def to_task(row: Row) -> Task:
    language = (row["language"] or "python").lower()
    if language not in _LANGUAGES:
        raise Refused(f"there is no runner for the language `{language}`")
    config = install_config(row)
    return make_task(
        row,
        image=row.get("image_name"),
        parser=parser_name(config.get("log_parser") or "pytest"),
        command=as_script(config["test_cmd"]),
        workdir="/" + row["repo"].split("/")[-1],
        setup="git reset -q --hard HEAD",
    )
