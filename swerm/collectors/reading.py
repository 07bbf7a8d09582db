"""Reads one file, or one stream of rows, into sealed trajectories and results."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from swerm.collectors import layout
from swerm.collectors.formats import OBJECTS, SEQUENCES, Reader, reader_for
from swerm.collectors.formats.draft import NoTrajectory
from swerm.collectors.results import Results, Sighting, read_results
from swerm.collectors.sealing import seal
from swerm.errors import UserError
from swerm.files import documents, open_bytes, table_rows
from swerm.recipe import Import
from swerm.records import Trajectory, fingerprint

Patches = Mapping[Path, Mapping[str, str]]
"""The patches of predictions files, by folder and task."""


@dataclass
class Findings:
    sightings: list[Sighting] = field(default_factory=list)
    results: list[Results] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    """Files and rows that hold no trajectory, and are no fault."""
    companions: list[str] = field(default_factory=list)
    """Files of results or predictions. Rows of an unknown format can look like those."""

    def add(self, other: "Findings") -> None:
        for name, items in vars(other).items():
            getattr(self, name).extend(items)


def _is_prediction(row: Any) -> bool:
    return isinstance(row, Mapping) and {"instance_id", "model_patch"} <= row.keys() and not reader_for(row, OBJECTS)


def predicted_patches(file: Path) -> dict[str, str]:
    """The patches in a predictions file, for the tasks that it names once. Nothing for any other file."""
    try:
        with open_bytes(file) as stream:
            if b'"model_patch"' not in stream.read(2048):
                return {}
    except OSError:  # Reported when the file is read.
        return {}
    patches: dict[str, list[str]] = {}
    for row in chain.from_iterable(map(table_rows, documents(file))):
        if not _is_prediction(row):
            break
        patches.setdefault(str(row["instance_id"]), []).append(str(row["model_patch"] or ""))
    return {name: found[0] for name, found in patches.items() if len(set(found)) == 1}


@dataclass(frozen=True)
class Reading:
    options: Import
    patches: Patches
    findings: Findings

    def _trajectory(self, read: Reader, value: Any, path: Path, where: str) -> Iterator[Trajectory]:
        try:
            draft = read(value, path)
            found = draft.trajectory
            if not found.task and not found.messages:
                raise NoTrajectory("it has no messages")
            name = found.instance_id.strip() or layout.task_id(path) or f"task-{fingerprint(found.task)[:12]}"
            run = layout.run_folder(path, name)
            found = replace(
                found,
                instance_id=name,
                run=run.name,
                policy=self.options.policy or found.policy or run.name,
                source=self.options.source or found.source or "imported",
                held_out=self.options.split == "test",
            )
            beside = (self.patches.get(folder, {}).get(name) for folder in path.parents if folder.is_relative_to(run))
            patch = next((patch for patch in beside if patch is not None), None) if found.patch is None else None
            found = seal(found, draft.attempt, actions=draft.actions, patch=patch)
        except NoTrajectory as reason:
            self.findings.passed_over.append(f"{where} ({reason})")
        except UserError as error:
            self.findings.refused.append(f"{where}: {error}")
        except (LookupError, TypeError, AttributeError, ValueError, OSError, RecursionError) as error:
            self.findings.refused.append(f"{where}: a field is missing or malformed ({type(error).__name__}: {error})")
        else:
            empty = found.patch is not None and not found.patch.strip()
            self.findings.sightings.append(Sighting(found.id, name, path, run, draft.resolved, empty))
            yield found

    def read(self, values: Iterable[Any], path: Path, *, must_hold_something: bool) -> Iterator[Trajectory]:
        """`values` are a file's documents: rows, a list of rows, or the events of one trajectory."""
        items = (item for value in values for item in (value if isinstance(value, list) else [value]))
        unknown, known, broken, companion = [], 0, 0, False
        for number, item in enumerate(items, 1):
            where = f"{path}" if number == 1 else f"{path}, row {number}"
            known += 1
            if isinstance(item, UserError):
                self.findings.refused.append(f"{path}: {item}")
                if (broken := broken + 1) == number == 20:
                    return  # It is not JSON Lines at all.
            elif read := reader_for(item, OBJECTS):
                yield from self._trajectory(read, item, path, where)
            elif (read := reader_for(item, SEQUENCES)) and number == 1:
                events = [item, *items]
                if errors := [event for event in events if isinstance(event, UserError)]:
                    self.findings.refused.append(f"{path}: {errors[0]}")
                else:
                    yield from self._trajectory(read, events, path, where)
            elif results := read_results(item, path):
                self.findings.results.append(results)
                companion = True
            elif all(map(_is_prediction, table_rows(item))):
                companion = True
            else:
                unknown.append(where)
                known -= 1
        if companion:
            self.findings.companions.append(str(path))
        if known > broken:
            self.findings.refused.extend(f"{where}: the row is in no known format" for where in unknown)
        elif must_hold_something and not broken:
            self.findings.refused.append(f"{path}: it is empty, or in no known trajectory format")
        elif not broken:
            self.findings.passed_over.append(str(path))
