"""The table of pass@1."""

from swerm.display.console import say, table
from swerm.display.label import SHOWN_ERRORS
from swerm.stages.pass_rates import PassRate


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def pass_rate_rows(rates: list[PassRate]) -> list[dict[str, object]]:
    return [
        {
            "Benchmark": rate.source,
            "Policy": rate.policy,
            "Tasks": rate.tasks,
            "Resolved": rate.resolved,
            "Unresolved": rate.unresolved,
            "Errors": rate.errors.total(),
            "pass@1": _percent(rate.rate),
            "95% interval": " to ".join(map(_percent, rate.interval)) if rate.interval else "-",
            "With errors as failures": _percent(rate.rate_with_errors),
        }
        for rate in rates
    ]


def show_pass_rates(rates: list[PassRate]) -> None:
    rows = pass_rate_rows(rates)
    if rows:
        table(list(rows[0]), [list(row.values()) for row in rows])
    for rate in rates:
        name = f"{rate.policy} on {rate.source}"
        if rate.suspect:
            say(f"{name}: {rate.suspect:,} of the unresolved passed their tests, but are flagged as cheating.")
        if rate.errors:
            say(f"Errors of {name}, which pass@1 leaves out:")
        for reason, count in rate.errors.most_common(SHOWN_ERRORS):
            say(f"  {count:,} x {reason}")
        if len(rate.errors) > SHOWN_ERRORS:
            say(f"  and {len(rate.errors) - SHOWN_ERRORS:,} more causes, which `swerm status` has.")
