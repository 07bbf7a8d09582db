"""Takes live rollouts out of the store's index. Their records stay, so older manifests still give their rows."""

import polars as pl

from swerm.errors import UserError
from swerm.records import Retirement, Trajectory
from swerm.store import Store, index


def discard_rollouts(store: Store, policy: str) -> int:
    """Returns how many rollouts counted until now."""
    if store.read_only:
        raise UserError(f"{store.location} is a published pool, which is read-only. Name a store of your own.")
    live = index.trajectories(store, "policy").filter(pl.col("slot") != "")
    slots = live.filter(policy=policy)["slot"]
    if slots.is_empty():
        others = ", ".join(live["policy"].unique().sort()) or "no policy"
        raise UserError(f"{store.location} has no live rollouts of {policy}. It has those of {others}.")
    # Where two writers filled one slot, the index shows one rollout, and the other would take its place.
    rollouts = store.columns(Trajectory, "id", "slot").filter(pl.col("slot").is_in(slots.implode())).unique()
    store.add([Retirement(identity, "discarded", slot) for identity, slot in rollouts.rows()])
    return len(slots)


def retire_idle_rollouts(store: Store) -> None:
    """Release 0.1.0 stored rollouts in which no command ever ran, as negatives. This empties their slots."""
    live = index.trajectories(store, "exit_status", "prompt_tokens").filter(pl.col("slot") != "")
    overflowed_at_once = (pl.col("exit_status") == "ContextWindowExceeded") & (pl.col("prompt_tokens") == 0)
    suspects = live.filter(overflowed_at_once | (pl.col("exit_status") == "RepeatedFormatError"))
    idle = [
        Retirement(rollout.id, "no command ran", rollout.slot)
        for rollout in store.find(Trajectory, "digest", suspects["digest"].to_list())
        if not any("<returncode>" in message.content for message in rollout.messages if message.role != "assistant")
    ]
    store.add(idle)
