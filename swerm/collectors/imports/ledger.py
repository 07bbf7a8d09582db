"""Accounts for every file of an import: it is imported, used as a companion, or not read."""

from dataclasses import dataclass, field

_NO_TRAJECTORY = "it has patches or verdicts, but no trajectory of this import goes with them"


@dataclass(frozen=True)
class Omission:
    """A file, or a row of one, that was not read."""

    file: str
    reason: str
    fault: bool = False
    """Whether an attempt or a verdict may have been lost. Logs and settings beside a run are no fault."""
    row: int | None = None
    names_line: bool = False
    """Whether the reason names a line of the file, which says more than the number of the row."""


@dataclass
class Ledger:
    """Files go by the names that a user knows them by. A file has the best of the fates that are noted for it."""

    _imported: set[str] = field(default_factory=set)
    _used: set[str] = field(default_factory=set)
    _omissions: list[Omission] = field(default_factory=list)
    _unused: dict[str, str] = field(default_factory=dict)
    warnings: dict[str, bool] = field(default_factory=dict)
    """What else the user should know, and whether each is a fault."""

    def note_imported(self, file: str) -> None:
        self._imported.add(file)

    def note_used(self, file: str) -> None:
        self._used.add(file)

    def note_unused(self, file: str, reason: str = _NO_TRAJECTORY) -> None:
        """For results and predictions. They are not read, unless they are also noted as used."""
        self._unused[file] = reason

    def warn(self, text: str, *, fault: bool = False) -> None:
        self.warnings[text] = fault

    def omit(self, file: str, reason: str, *, fault: bool = False) -> None:
        self.note_omission(Omission(file, reason, fault))

    def note_omission(self, omission: Omission) -> None:
        self._omissions.append(omission)

    def add(self, other: "Ledger") -> None:
        self._imported |= other._imported
        self._used |= other._used
        self._omissions += other._omissions
        self._unused |= other._unused
        self.warnings |= other.warnings

    @property
    def imported(self) -> set[str]:
        return self._imported

    @property
    def companions(self) -> set[str]:
        return self._used - self._imported

    @property
    def not_read(self) -> set[str]:
        omitted = {omission.file for omission in self._omissions} | self._unused.keys()
        return omitted - self._imported - self._used

    @property
    def omissions(self) -> list[Omission]:
        """What to tell the user: the files that were not read, and what was lost of the others."""
        not_read = self.not_read
        told = []
        for omission in self._omissions:
            is_loss_in_imported_file = omission.fault and omission.file in self._imported
            if omission.file in not_read or omission.row or is_loss_in_imported_file:
                told.append(omission)
        return told + [Omission(file, reason) for file, reason in self._unused.items() if file in not_read]

    @property
    def faults(self) -> int:
        return sum(omission.fault for omission in self.omissions) + sum(self.warnings.values())
