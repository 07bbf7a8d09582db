"""Imports run folders, files, archives and Hub data sets into a store."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from swerm.collectors import layout
from swerm.collectors.archives import ARCHIVE, unpack
from swerm.collectors.reading import Findings, Reading, predicted_patches
from swerm.collectors.results import Results, join, read_markdown_results
from swerm.console import Progress
from swerm.errors import UserError
from swerm.files import Row, documents
from swerm.hub import hub_id, stream_rows
from swerm.parallel import by_size, ordered_map
from swerm.recipe import Import
from swerm.records import Label, Trajectory
from swerm.store import PART_BYTES, Store


@dataclass(frozen=True)
class Imported:
    found: int
    new: int
    resolved: int
    unresolved: int
    masked: int
    refused: list[str]
    passed_over: list[str]


def check_paths(paths: Iterable[str | None]) -> None:
    for path in filter(None, paths):
        if not Path(path).exists() and not hub_id(path):
            raise UserError(f"{path} does not exist. Give a run folder, a file, an archive or a Hub id.")


def _size(trajectory: Trajectory) -> int:
    return len(trajectory.task) + sum(len(message.content) + 200 for message in trajectory.messages)


def _read_results_file(path: Path, options: Import) -> Results:
    if path.suffix.lower() == ".md":
        return read_markdown_results(path)
    findings = Findings()
    list(Reading(options, {}, findings).read(documents(path), path, must_hold_something=False))
    if not findings.results:
        raise UserError(f"{(findings.refused or [str(path)])[0]} is no results file. Give a harness's report.")
    verdicts = {name: verdict for results in findings.results for name, verdict in results.verdicts.items()}
    return Results(path, verdicts, findings.results[0].others_failed)


def _rows(name: re.Match[str], findings: Findings) -> Iterator[Row]:
    """A stream that breaks keeps the rows that it gave."""
    try:
        yield from stream_rows(name)
    except UserError as error:
        findings.refused.append(str(error))


class Importer:
    def __init__(self, store: Store, options: Import) -> None:
        self._store, self._options = store, options
        self._known: dict[str, tuple[int, str, str, bool]] = {}
        for part in store.scan(Trajectory, "id", "revision", "policy", "source", "held_out"):
            for identity, *known in zip(*part.to_pydict().values(), strict=True):
                self._known[identity] = max(tuple(known), self._known.get(identity, ()))

    def _as_news(self, trajectory: Trajectory) -> Trajectory | None:
        """A stored trajectory is written again only when the user names another policy, source or split."""
        if (known := self._known.get(trajectory.id)) is None:
            return trajectory
        revision, policy, source, held_out = known
        options = self._options
        if options.policy in (None, policy) and options.source in (None, source) and trajectory.held_out <= held_out:
            return None
        return replace(
            trajectory,
            policy=options.policy or policy,
            source=options.source or source,
            held_out=held_out or trajectory.held_out,
            revision=revision + 1,
            digest=f"{trajectory.digest}-{revision + 1}",
        )

    def _save(self, trajectories: Iterable[Trajectory]) -> dict[str, int]:
        """Returns the number of masked secrets in each new trajectory."""
        masked: dict[str, int] = {}
        for group in by_size(filter(None, map(self._as_news, trajectories)), _size, PART_BYTES):
            self._store.add(group)
            masked |= {trajectory.id: trajectory.masked for trajectory in group if not trajectory.revision}
        return masked

    def _files(self, paths: Sequence[str], scratch: Path, findings: Findings) -> list[Path]:
        files, archives = list[Path](), list[Path]()
        for path in (Path(path).resolve() for path in paths):
            inside = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
            archives += [file for file in inside if ARCHIVE.search(file.name)]
            if path.is_dir():
                files += filter(layout.is_readable, inside)
            elif not ARCHIVE.search(path.name):
                files += [path, *layout.sidecars(path)]
        for archive in sorted(set(archives)):
            folder = Path(tempfile.mkdtemp(dir=scratch)) / ARCHIVE.sub("", archive.name)
            findings.refused += unpack(archive, folder, layout.is_readable)
            files += [file for file in folder.rglob("*") if file.is_file()]
        return list(set(files))

    def _import_files(self, paths: Sequence[str], scratch: Path, findings: Findings, workers: int) -> dict[str, int]:
        files, named = self._files(paths, scratch, findings), {Path(path).resolve() for path in paths}
        findings.results += [read_markdown_results(file) for file in files if file.name.endswith(".swebench_eval.md")]
        files = [file for file in files if not file.name.endswith(".swebench_eval.md")]
        predictions = {f: found for f in sorted(files) if ".traj" not in f.name and (found := predicted_patches(f))}
        patches = {file.parent: found for file, found in predictions.items()}

        def read_units(units: list[list[Path]]) -> tuple[Findings, dict[str, int], int]:
            reading = Reading(self._options, patches, Findings())
            trajectories = chain.from_iterable(
                reading.read(
                    chain.from_iterable(map(documents, unit)),
                    unit[0],
                    must_hold_something=unit[0] in named or ".traj" in unit[0].suffixes,
                )
                for unit in units
            )
            return reading.findings, self._save(trajectories), len(units)

        units, masked = layout.units(files), dict[str, int]()
        progress = Progress("Importing", len(units))
        batches = by_size(units, lambda unit: unit[0].stat().st_size, PART_BYTES // 2)
        for more, saved, count in ordered_map(read_units, batches, workers, fork=True):
            findings.add(more)
            masked |= saved
            progress.advance(count)
        return masked

    def run(self, paths: Sequence[str], workers: int) -> Imported:
        options, findings, masked = self._options, Findings(), dict[str, int]()
        given = _read_results_file(Path(options.results).resolve(), options) if options.results else None
        with tempfile.TemporaryDirectory(prefix="swerm-") as scratch:
            masked |= self._import_files([p for p in paths if not hub_id(p)], Path(scratch), findings, workers)
        for name in filter(None, map(hub_id, paths)):
            where = Path("/", name["repo"], name["part"] or "rows")
            masked |= self._save(
                Reading(options, {}, findings).read(_rows(name, findings), where, must_hold_something=True)
            )
        if findings.companions and not findings.sightings:
            findings.refused.append(
                f"{min(findings.companions)}: it has patches or verdicts, but no trajectory in a known format"
            )
        verdicts, ambiguous = join(findings.sightings, findings.results, given)
        self._save_labels(verdicts)
        return Imported(
            found=len({sighting.id for sighting in findings.sightings}),
            new=len(masked),
            resolved=sum(verdicts.values()),
            unresolved=len(verdicts) - sum(verdicts.values()),
            masked=sum(masked.values()),
            refused=[problem.replace(f"{scratch}/", "") for problem in findings.refused + ambiguous],
            passed_over=[name.replace(f"{scratch}/", "") for name in findings.passed_over],
        )

    def _save_labels(self, verdicts: dict[str, bool]) -> None:
        """A run that was judged again replaces its earlier published verdicts."""
        stored: dict[str, tuple[int, bool]] = {}
        for part in self._store.scan(Label, "trajectory_id", "grader", "revision", "resolved"):
            for identity, grader, revision, resolved in zip(*part.to_pydict().values(), strict=True):
                if grader == 0 and identity in verdicts:
                    stored[identity] = max((revision, not resolved), stored.get(identity, (-1, False)))
        labels = []
        for identity, resolved in verdicts.items():
            revision, failed = stored.get(identity, (-1, resolved))
            if failed == resolved:
                labels.append(Label(identity, resolved, revision=revision + 1))
        self._store.add(labels)
