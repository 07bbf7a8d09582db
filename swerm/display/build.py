"""What a build or an ablation wrote."""

from swerm.display.console import say, table, warn
from swerm.publish.card import POOL
from swerm.stages.build import Ablated, Built
from swerm.store.manifest import Manifest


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


def show_build(built: Built) -> None:
    _show_added_repos(built.added_repos)
    if built.old_pool == "is the store":
        say(f"{built.out / POOL} is this build's store, so it stays as it is.")
    elif built.old_pool == "removed":
        say(f"Removed the pool of an earlier build from {built.out}. `--pool` writes it again.")
    say(f"Build: wrote {built.out}." if built.changed else f"Build: nothing to do; {built.out} is up to date.")
    _show_splits(built.manifest)
    if built.shortcuts is not None:
        aucs = " and ".join(f"{auc:.2f} from the {name} alone" for name, auc in built.shortcuts.items())
        say(f"Shortcuts in the training split: AUC {aucs or 'undefined'} (0.50 is none).")


def show_ablate(done: Ablated) -> None:
    _show_added_repos(done.added_repos)
    for name, reason in done.impossible.items():
        warn(f"No {name}: {reason}")
    table(["Arm", "Training rows", "Resolved"], [(arm.manifest.stem, arm.rows, arm.resolved) for arm in done.arms])
    say(f"For an arm's shards: swerm build --manifest {done.out}/ARM.json --store {done.store} --out DIR")
