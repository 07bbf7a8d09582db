"""A trial is one run of a task's tests in a fresh sandbox."""

from dataclasses import dataclass, field
from typing import Literal

from swerm.records import Outcomes


@dataclass(frozen=True)
class Mode:
    """How the tests are run."""

    install: bool = False
    shares_install: bool = False
    """Whether the install step that ran once on the unfixed code stands in, if the patch cannot affect it."""
    network: bool = False
    probe: bool = True
    bytecode: bytes = b""
    """Compiled by a control run, for the files that neither the gold patch nor this one touches."""
    harvest: bool = False
    """Whether to bring back the bytecode that this run compiles."""
    repeat: bool = False
    """Whether the probe repeats the fail-to-pass tests once the run is over, to see if they are steady."""
    seeded: bool = False
    """Whether Python's hash seed is fixed. It is in each first run, so that sets have the order that gold met.

    Reruns draw their own seeds, and so can still show that a test varies.
    """
    scope: Literal["all", "through", "alone"] = "all"
    """Which tests run: all, those up to the last fail-to-pass test, or the fail-to-pass tests alone."""
    stop_at: frozenset[str] = frozenset()
    """The listed tests whose failure ends the run. One that is not fail-to-pass first lets those have their turn."""
    impatient: bool = False
    """Whether the run is given up if the other tests keep the fail-to-pass tests waiting for seconds."""


@dataclass
class Trial:
    """What one run showed."""

    applied: bool = True
    broken: str = ""
    """Why the task itself could not be set up."""
    cut_off: str = ""
    """Why the tests did not run to their end."""
    partial: bool = False
    """Whether the mode's `scope` or `stop_at` left tests out. Such a run can show a failure, but never a pass."""
    gave_up: bool = False
    """Whether an impatient run was given up."""
    shared_install: bool = False
    install_failed: bool = False
    build_failed: bool = False
    unsteady: bool = False
    """Whether a test both passed and failed when the probe repeated it. That is only a reason to run again."""
    exit_code: str = ""
    ended_in: frozenset[str] = frozenset()
    """The names of the test that ended the run early: it crashed the runner, or the runner stops at a failure."""
    probed: Outcomes = field(default_factory=dict)
    """The outcomes that the probe recorded."""
    logged: Outcomes = field(default_factory=dict)
    """The outcomes that the log shows. Code under test can print anything there."""
    signs: frozenset[str] = frozenset()
    """The signs of rigging that the witness saw. Trusted code can give some too."""
    notes: list[str] = field(default_factory=list)
    flags: list[str] = field(default_factory=list)
    log: str = ""
    test_log: str = ""
    seconds: float = 0.0
    bytecode: bytes = b""

    @property
    def seen(self) -> Outcomes:
        """Every test's outcome, from the probe where it has one."""
        return self.logged | self.probed
