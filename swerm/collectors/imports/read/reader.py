"""Reads one file, or one stream of rows, into checked and sealed trajectories and into results."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from swerm.collectors.imports import formats
from swerm.collectors.imports.files import layout, trials
from swerm.collectors.imports.files.contents import head, items_of
from swerm.collectors.imports.files.finder import File, FileGroup
from swerm.collectors.imports.files.predictions import Predictions, holds_predictions
from swerm.collectors.imports.files.results import patch_key, read_results
from swerm.collectors.imports.formats import OBJECTS, SEQUENCES, Reader, reader_for
from swerm.collectors.imports.formats.draft import SUB_AGENT, Draft, NoTrajectory, UnknownFormat
from swerm.collectors.imports.formats.endings import why_cut_short
from swerm.collectors.imports.ledger import Omission
from swerm.collectors.imports.read.attempts import Attempt, ReadResult, Rejected, outline
from swerm.collectors.imports.read.checks import flaw, plain_policy, stand_in_for_request, with_request
from swerm.collectors.sealing import actions_of, content_of, id_of, seal
from swerm.errors import BadLine, UserError
from swerm.records import Trajectory, fingerprint

_OPENING_ITEMS = 20
"""A file of events must show its format within this many items."""
_AGENT_TURN = re.compile(rb'"(role|type|source|speaker|from)": ?"(assistant|agent|model|ai|gpt)"')
_MALFORMED = (LookupError, TypeError, AttributeError, ValueError, ArithmeticError, OSError, RecursionError)


def _size(trajectory: Trajectory) -> int:
    """About how many bytes it takes in a part of the store."""
    return len(trajectory.task) + sum(len(message.content) + 200 for message in trajectory.messages)


@dataclass
class _Outcomes:
    """What has become of the items of one file so far."""

    file: File
    count: int = 0
    has_known_format: bool = False
    gave_attempt: bool = False
    omitted: list[Omission] = field(default_factory=list)
    unknown_rows: list[int] = field(default_factory=list)

    def omit(self, row: int, reason: str, *, fault: bool, names_line: bool = False) -> None:
        self.omitted.append(Omission(self.file.name, reason, fault, row, names_line))

    def start_again(self) -> None:
        self.count, self.omitted, self.unknown_rows = 1, [], []

    def omissions(self) -> list[Omission]:
        omissions = list(self.omitted)
        if self.has_known_format:
            reason = "the row is in no known format"
            omissions += [Omission(self.file.name, reason, fault=True, row=row) for row in self.unknown_rows]
        elif not omissions:
            omissions = [_of_unknown_format(self.file)]
        has_rows = self.count > 1
        return omissions if has_rows else [replace(omission, row=None) for omission in omissions]


def _with_readers(items: Iterable[Any], outcomes: _Outcomes) -> Iterator[tuple[int, Any, Reader | None]]:
    """Each item's number, the item, and the reader of its format if it is a trajectory.

    Where one of the opening items is an event, the whole file is one item: the list of all its events.
    """
    opening = []
    items = iter(items)
    for number, item in enumerate(items, 1):
        outcomes.count = number
        is_opening = number <= _OPENING_ITEMS
        if is_opening:
            opening.append(item)
        read = reader_for(item, OBJECTS)
        if not read and is_opening and not outcomes.has_known_format:
            read_events = reader_for(item, SEQUENCES)
            if read_events:
                outcomes.start_again()
                yield 1, [*opening, *items], partial(_read_events, read_events)
                return
        yield number, item, read


def _read_events(read: Reader, events: list[Any], path: Path) -> Draft:
    return read(_all_readable(events), path)


class FileReader:
    """One worker's reading. `files` are all the files of the import, by where they can be opened."""

    def __init__(self, predictions: Predictions, files: Mapping[Path, File]) -> None:
        self.result = ReadResult()
        self._predictions, self._files = predictions, files
        self._trial_around = cache(trials.trial_around)

    def read_group(self, group: FileGroup) -> Iterator[tuple[Trajectory, Attempt]]:
        items = chain.from_iterable(items_of(file.content) for file in group.files)
        yield from self.read(items, group.files[0], [*group.files[1:], *group.earlier])

    def read(self, items: Iterable[Any], file: File, rest: Iterable[File] = ()) -> Iterator[tuple[Trajectory, Attempt]]:
        """`items` are rows, or the events of one trajectory. The files of `rest` share the fate of `file`."""
        outcomes = _Outcomes(file)
        for number, item, read in _with_readers(items, outcomes):
            try:
                if isinstance(item, UserError):
                    raise item
                if read:
                    for pair in self._trajectory(read, item, file):
                        outcomes.gave_attempt = True
                        yield pair
                else:
                    self._companion(item, file)
                outcomes.has_known_format = True
            except UnknownFormat:
                outcomes.unknown_rows.append(number)
            except NoTrajectory as error:
                outcomes.has_known_format = True
                outcomes.omit(number, str(error), fault=file.named)
            except UserError as error:
                outcomes.omit(number, str(error), fault=True, names_line=isinstance(error, BadLine))
                is_no_json = isinstance(item, UserError) and len(outcomes.omitted) == number == _OPENING_ITEMS
                if is_no_json:  # None of its first lines is JSON, so the first error says it all.
                    del outcomes.omitted[1:]
                    break
            except _MALFORMED as error:
                outcomes.omit(number, f"a field is missing or malformed ({type(error).__name__}: {error})", fault=True)
        self._account(file, rest, outcomes.omissions(), outcomes.gave_attempt)

    def _account(self, file: File, rest: Iterable[File], omissions: list[Omission], gave_attempt: bool) -> None:
        ledger = self.result.ledger
        if file.nearby:
            return
        for omission in omissions:
            ledger.note_omission(omission)
        for other in rest:
            if gave_attempt or not omissions:
                ledger.note_used(other.name)
            else:
                ledger.omit(other.name, "it belongs with a file of its folder that was not read")

    def _companion(self, item: Any, file: File) -> None:
        """It counts as not read until it is found to speak of a trajectory."""
        results = read_results(item, file.name, file.path)
        if results:
            self.result.results.append(replace(results, nearby=file.nearby))
        elif not holds_predictions(item):
            raise UnknownFormat
        if not file.nearby:
            self.result.ledger.note_unused(file.name)

    def _note_used(self, content: Path) -> None:
        file = self._files.get(content)
        self.result.ledger.note_used(file.name if file else str(content))

    def _trajectory(self, read: Reader, value: Any, file: File) -> Iterator[tuple[Trajectory, Attempt]]:
        """Yields nothing for a second log of an attempt."""
        draft = read(value, file.content)
        trial = self._trial_around(file.content.parent)
        if trial and draft.trajectory.instance_id not in ("", trial.task):
            trial = None
        names = _task_ids(draft.trajectory, trial, file.path)
        converted = trials.converted_form(file.content)
        is_last_request = trial and trials.is_last_request(file.path)
        trial_folder = _trial_folder(file, trial, converted)
        run = layout.run_folder(trial_folder or file.path, names[0])
        if trial and trial.resolved is False and not trial.failure and file.content.name == trials.CONVERTED:
            draft = _with_ending_of_own_logs(draft, file.content)
        draft = _completed(draft, trial, names[0], run)
        reason = flaw(draft.trajectory)
        is_piece = draft.fragment and not is_last_request
        if (converted or is_piece or reason) and file.nearby:
            return
        if converted or is_piece:
            self._reject_piece(draft, names, trial_folder)
            if not converted:
                raise NoTrajectory(draft.fragment)
            self._note_used(file.content)
            return
        if reason:
            self.result.rejected.append(Rejected(names))
            raise NoTrajectory(reason)
        if not file.nearby:
            for companion in draft.companions:
                self._note_used(companion)
        yield self._sealed(draft, file, names, run, trial_folder)

    def _reject_piece(self, draft: Draft, names: tuple[str, ...], trial: Path | None) -> None:
        actions, patch = actions_of(draft.trajectory), draft.trajectory.patch
        contents = {content_of(name, actions, known) for name in names for known in (patch, patch or "")}
        ids = tuple(id_of(draft.attempt, content) for content in sorted(contents))
        self.result.rejected.append(Rejected(names, ids, draft.attempt if draft.session and trial else "", trial))

    def _sealed(
        self, draft: Draft, file: File, names: tuple[str, ...], run: Path, trial: Path | None
    ) -> tuple[Trajectory, Attempt]:
        trajectory = draft.trajectory
        predictions = self._predictions.nearest(names[0], file.path, run)
        for prediction in predictions:
            self.result.ledger.note_used(prediction.file)
        # The harness judged the prediction, so it also stands in for a patch that the log has as empty.
        wants_patch = not (trajectory.patch or "").strip()
        patches = {prediction.patch for prediction in predictions} if wants_patch else set()
        if len(patches) > 1 and not file.nearby:
            self.result.ledger.warn(f"{file.name}: its task has predictions that differ, so it takes none of them")
        patch = patches.pop() if len(patches) == 1 else None
        trajectory = seal(trajectory, draft.attempt, actions=draft.actions, patch=patch)
        return trajectory, Attempt(
            row=outline(trajectory),
            file=file.name,
            path=file.path,
            run=run,
            resolved=draft.resolved,
            origin=draft.attempt,
            is_session=draft.session,
            other_names=names[1:],
            empty_patch=trajectory.patch is not None and not trajectory.patch.strip(),
            has_patch=bool((trajectory.patch or "").strip()),
            patch_key=patch_key(draft.trajectory.patch if patch is None else patch),
            predictions_file=predictions[0].file if predictions else "",
            took_prediction=patch is not None,
            trial=trial,
            steps=len(trajectory.messages),
            size=_size(trajectory),
            masked=trajectory.masked,
            nearby=file.nearby,
        )


def _all_readable(events: list[Any]) -> list[Any]:
    for event in events:
        if isinstance(event, UserError):
            raise event
    return events


def _exit_status_in(log: Path) -> str:
    """It is empty for a log that cannot be read. The import reads that log itself too, and reports it then."""
    with suppress(UserError, NoTrajectory, UnknownFormat, *_MALFORMED):
        items = _all_readable(list(items_of(log)))
        for item in items[:_OPENING_ITEMS]:
            read = reader_for(item, OBJECTS)
            if read:
                return read(item, log).trajectory.exit_status
            read = reader_for(item, SEQUENCES)
            if read:
                draft = read(items, log)
                return "" if draft.fragment == SUB_AGENT else draft.trajectory.exit_status
    return ""


def _with_ending_of_own_logs(draft: Draft, converted: Path) -> Draft:
    """Harbor records no failure where a scaffold gave up on its provider and exited, and the conversion drops it."""
    statuses = map(_exit_status_in, trials.own_logs(converted))
    status = next(filter(why_cut_short, statuses), draft.trajectory.exit_status)
    return replace(draft, trajectory=replace(draft.trajectory, exit_status=status))


def _of_unknown_format(file: File) -> Omission:
    """It is a fault if the user named the file, or if it looks like the work of an agent."""
    expected = file.named or ".traj" in file.path.suffixes or _AGENT_TURN.search(head(file.content, 1 << 16))
    return Omission(file.name, "it is empty, or in no known format", bool(expected))


def _task_ids(trajectory: Trajectory, trial: trials.Trial | None, path: Path) -> tuple[str, ...]:
    """The task's id, and then those under which an import that knew less, such as no trial, may have stored it."""
    if not trial and trajectory.instance_id.strip():
        return (trajectory.instance_id.strip(),)
    texts = dict.fromkeys([with_request(trajectory).task, trajectory.task])
    made_up = [layout.UNNAMED_TASK + fingerprint(text)[:12] for text in texts]
    names = [trial.task if trial else "", layout.task_id(path), layout.traj_stem(path), *made_up]
    return tuple(dict.fromkeys(filter(None, names)))


def _completed(draft: Draft, trial: trials.Trial | None, name: str, run: Path) -> Draft:
    trajectory = with_request(draft.trajectory)
    if trial:
        draft = trials.with_trial(replace(draft, trajectory=trajectory), trial)
        trajectory = draft.trajectory
    task = trajectory.task
    if not task and draft.omits_request and not name.startswith(layout.UNNAMED_TASK):
        task = stand_in_for_request(name)
    run_name = os.fsencode(run.name).decode(errors="replace")
    trajectory = replace(
        trajectory,
        instance_id=name,
        task=task,
        cut_short=trajectory.cut_short or why_cut_short(trajectory.exit_status),
        run=run_name,
        policy=plain_policy(trajectory.policy) or run_name,
        source=trajectory.source or "imported",
        reader=formats.VERSION,
    )
    return replace(draft, trajectory=trajectory)


def _trial_folder(file: File, trial: trials.Trial | None, converted: Path | None) -> Path | None:
    """Where the trial lies among the runs. Harbor's is known by its converted log even before it has a result."""
    if trial:
        folder = trial.result.parent
    elif converted or file.content.parts[-2:] == ("agent", trials.CONVERTED):
        folder = (converted or file.content).parent.parent
    else:
        return None
    return file.path.parents[len(file.content.relative_to(folder).parts) - 1]
