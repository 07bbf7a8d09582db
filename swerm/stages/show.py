"""`swerm show`: one trajectory, with its verdict and its test log."""

import polars as pl

from swerm.display.console import say, table
from swerm.errors import UserError
from swerm.prompt import Renderer
from swerm.records import Trajectory, Verdict
from swerm.store import Store, index

STEP_CHARS = 1200


def show(name: str, location: str, as_prompt: bool) -> None:
    store = Store(location)
    rows = index.labelled(store, "instance_id", "policy")
    rows = rows.filter(pl.col("id").str.starts_with(name) | (pl.col("instance_id").str.to_lowercase() == name.lower()))
    if rows.is_empty():
        raise UserError(f"{location} has no trajectory or task {name}. Check the id, and --store.")
    if len(rows) > 1:
        table(
            ["Trajectory", "Task", "Policy", "Resolved"],
            rows.sort("id").select("id", "instance_id", "policy", "resolved").head(100).rows(),
        )
        return
    row = rows.row(0, named=True)
    found = next(store.find(Trajectory, "digest", [row["digest"]]))
    if as_prompt:
        say("\n\n".join(f"== {message['role']}\n{message['content']}" for message in Renderer().render(found)))
        return
    say(
        f"{found.id}: {found.instance_id} ({found.source}), by {found.policy} in {found.scaffold}; "
        f"{found.exit_status or 'exit unknown'}"
    )
    say(f"\n== task\n{found.task}")
    for message in found.messages:
        text = "\n".join([message.content, *(f"{call.name} {call.arguments}" for call in message.tool_calls)]).strip()
        say(f"\n== {message.role}\n{text[:STEP_CHARS]}" + " [more with --prompt]" * (len(text) > STEP_CHARS))
    say(f"\n== patch\n{'(not recorded)' if found.patch is None else found.patch or '(empty)'}")
    if found.left_out:
        say(f"Left out of the patch: {', '.join(found.left_out)}")
    if found.cut_short:
        say(f"It cannot be a negative: {found.cut_short}")
    words = {True: "resolved", False: "unresolved", None: "none"}
    if verdict := next(store.find(Verdict, "key", {row["verdict_key"]} - {"", None}), None):
        say(f"\n== test log\n{verdict.log.strip()}")
        say(
            "\n".join(
                [
                    f"\n== verdict\nOurs: {verdict.state}; {verdict.reason}",
                    *verdict.notes,
                    *(f"flag: {f}" for f in verdict.flags),
                ]
            )
        )
    else:
        say("\n== verdict" + f"\nOurs: {words[row['resolved']]}" * bool(row["grader"]))
    say(f"Published: {words[row['published']]}")
