"""What an import did."""

from collections import Counter, defaultdict
from pathlib import PurePath

from swerm.collectors.imports.ledger import Omission
from swerm.collectors.imports.summary import Imported
from swerm.display.console import say, warn
from swerm.stages.imports import found_nothing

NAMED = 20
"""Up to this many files of one kind are named one by one."""


def _place(omission: Omission) -> str:
    return f"{omission.file}, row {omission.row}" if omission.row and not omission.names_line else omission.file


def _tell_omissions(omissions: list[Omission]) -> None:
    """Every file with a fault is named. The others are grouped by their reason and by how their names end."""
    groups = defaultdict(list)
    for omission in omissions:
        if omission.fault:
            groups[omission.file].append(omission)
        else:
            groups[f"{omission.reason} {PurePath(omission.file).suffix}"].append(omission)
    for group in groups.values():
        first = group[0]
        if first.fault:
            for omission in group[:NAMED]:
                warn(f"Refused {_place(omission)}: {omission.reason}")
            if group[NAMED:]:
                warn(f"Refused {len(group) - NAMED:,} more rows of {first.file}")
        elif len(group) <= NAMED:
            warn(f"Not read, since {first.reason}: {', '.join(map(_place, group))}")
        else:
            ending = PurePath(first.file).suffix
            kind = f"{ending} rows" if first.row else f"{ending} files" if ending else "files"
            warn(f"Not read, since {first.reason}: {len(group):,} {kind}, such as {', '.join(map(_place, group[:3]))}")


def _tell_twin_policies(done: Imported) -> None:
    """Providers' prefixes stay in a policy's name, since two providers may serve different weights."""
    spellings = defaultdict(set)
    for policy in done.policies:
        spellings[policy.rpartition("/")[2].casefold()].add(policy)
    met = {policy for _, policy in done.runs}
    for twins in spellings.values():
        if len(twins) > 1 and twins & met:
            warn(f"The policies {' and '.join(sorted(twins))} may be one model. If so, import them with one --policy.")


def _counts(counts: Counter[str]) -> str:
    changes = "".join(f", {counts[name]:,} {name}" for name in ("updated", "renamed") if counts[name])
    cut_short = f" ({counts['cut short']:,} cut short)" if counts["cut short"] else ""
    return (
        f"{counts['trajectories']:,} trajectories, {counts['new']:,} new{changes}; {counts['resolved']:,} resolved, "
        f"{counts['unresolved']:,} unresolved, {counts['unlabelled']:,} unlabelled{cut_short}"
    )


def show_import(done: Imported) -> None:
    ledger = done.ledger
    _tell_omissions(ledger.omissions)
    for warning in ledger.warnings:
        warn(warning)
    _tell_twin_policies(done)
    for (run, policy), counts in sorted(done.runs.items()):
        say(f"{run or 'collected'}, by {policy}: {_counts(counts)}.")
    retired = f"; {done.retired:,} earlier rows retired" if done.retired else ""
    say(f"Import: {_counts(sum(done.runs.values(), Counter()))}; {done.masked:,} secrets masked{retired}.")
    imported, companions, not_read = map(len, (ledger.imported, ledger.companions, ledger.not_read))
    say(f"Files: {imported:,} imported, {companions:,} companions, {not_read:,} not read.")
    if found_nothing(done):
        warn("Refused the import: none of its files holds a trajectory in a known format.")
