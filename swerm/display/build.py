"""What a build or an ablation wrote."""

from swerm.display.console import say, table, warn
from swerm.publish.audit import Contradiction, Giveaway
from swerm.publish.card import POOL
from swerm.stages.build import Ablated, Built
from swerm.store.manifest import FLAGGED, Manifest

TELLING_AUC = 0.65
"""From here on, a build warns that the policy or the scaffold predicts the label."""
EXAMPLES = 3


def _show_added_repos(repos: list[str]) -> None:
    if repos:
        names = ", ".join(f'"{name}"' for name in repos)
        say("Validation needed more repositories to have both labels. To pin them, put under [mix]:")
        say(f"  validation_repos = [{names}]")


def _show_splits(manifest: Manifest) -> None:
    rows = []
    for split, pins in manifest.splits.items():
        resolved = sum(pin.resolved for pin in pins)
        shortened = sum(pin.num_tokens > manifest.max_tokens for pin in pins)
        rows.append((split, len(pins), resolved, len(pins) - resolved, shortened))
    table(["Split", "Rows", "Resolved", "Unresolved", "Shortened"], rows)
    if manifest.drops:
        say("Left out: " + "; ".join(f"{count:,} {reason}" for reason, count in manifest.drops.items()) + ".")
    if FLAGGED in manifest.drops:
        say("The flagged passes are in no split. `swerm list` shows their flags, and `--keep-flagged` keeps them.")
    if manifest.flagged_rows:
        warn(f"Passes that show signs of cheating on the tests, and were kept: {manifest.flagged_rows:,}.")


def _warn_of_shortcut(aucs: dict[str, float], manifest: Manifest) -> None:
    """A policy mostly runs in one scaffold, so balancing within policies mends both."""
    column = next((name for name in ("policy", "scaffold") if aucs.get(name, 0) >= TELLING_AUC), None)
    if column is None:
        return
    if manifest.settings.get("ratio") == "natural":
        mend = f'put balance_within = "{column}" under [mix], with a ratio such as [1, 1]'
    else:
        mend = f'give `--balance-within {column}`, or put balance_within = "{column}" under [mix]'
    warn(
        f"The {column} predicts the label, so a model can learn to recognise the {column} and not to judge the work. "
        f"To mend that, {mend}."
    )


def _warn_of_contradictions(contradictions: list[Contradiction]) -> None:
    if contradictions:
        pairs = "; ".join(f"{pair.resolved_id} and {pair.unresolved_id}" for pair in contradictions[:EXAMPLES])
        warn(
            f"Sets of equal prompts with different labels: {len(contradictions):,}, such as {pairs}. "
            "Their tests may be flaky, and `swerm label` judges them again. "
            "If they differ only in what was cut to shorten them, raise max_tokens."
        )


def _warn_of_giveaway(giveaway: Giveaway) -> None:
    rows = f"the run {giveaway.run} by {giveaway.policy}" if giveaway.run else f"the runs of {giveaway.policy}"
    label = "resolved" if giveaway.resolved else "unresolved"
    warn(
        f"A closing line gives the verdict away in {rows}: {giveaway.share:.0%} of the {label} rows end like "
        f"{giveaway.line!r}, and {giveaway.share_of_others:.0%} of the others. A model would learn only that line. "
        "If the harness printed it, import the logs without it, or give the policy the weight 0 in policy_weights."
    )


def show_build(built: Built) -> None:
    _show_added_repos(built.added_repos)
    if built.old_pool == "is the store":
        say(f"{built.out / POOL} is this build's store, so it stays as it is.")
    elif built.old_pool == "removed":
        say(f"Removed the pool of an earlier build from {built.out}. `--pool` writes it again.")
    say(f"Build: wrote {built.out}." if built.changed else f"Build: nothing to do; {built.out} is up to date.")
    _show_splits(built.manifest)
    if built.shortcuts is not None:
        aucs = ", ".join(f"{auc:.2f} from the {name} alone" for name, auc in built.shortcuts.items())
        say(f"Shortcuts in the training split: AUC {aucs or 'undefined'} (0.50 is none).")
        _warn_of_shortcut(built.shortcuts, built.manifest)
    _warn_of_contradictions(built.contradictions)
    for giveaway in built.giveaways:
        _warn_of_giveaway(giveaway)


def show_ablate(done: Ablated) -> None:
    _show_added_repos(done.added_repos)
    for name, reason in done.impossible.items():
        warn(f"No {name}: {reason}")
    table(["Arm", "Training rows", "Resolved"], [(arm.manifest.stem, arm.rows, arm.resolved) for arm in done.arms])
    say(f"For an arm's shards: swerm build --manifest {done.out}/ARM.json --store {done.store} --out DIR")
