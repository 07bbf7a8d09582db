"""Finds and stores controls and verdicts. Safe to call from many threads."""

import threading
from dataclasses import replace

from swerm.labelers import keys
from swerm.labelers.lazy_gold import pass_stands
from swerm.recipe import Labelling
from swerm.records import Control, Verdict, fingerprint
from swerm.store import Store

# A verdict that rests on less than a whole run and a whole control has a key of its own, so it is never taken for one.
_STOPPED_EARLY = "stopped early"
_WITHOUT_GOLD = "without gold"


def _verdict_key(control: Control, patch: str, *qualifiers: str) -> str:
    return fingerprint(keys.conditions_of(control), patch, *qualifiers)


class Ledger:
    def __init__(self, store: Store, platform: str) -> None:
        self._store = store
        self._lock = threading.RLock()
        self._stored_control = store.lookup(Control, "key")
        self._stored_verdict = store.lookup(Verdict, "key")
        controls = store.columns(Control, "key", "basis", "platform", "image_digest", "instance_id", "revision")
        # In each of these dictionaries, the newest control wins.
        controls = controls.sort("revision", "key")
        self._revisions: dict[str, int] = dict(controls.select("instance_id", "revision").rows())
        rows = controls.filter(platform=platform).select("basis", "image_digest", "key").rows()
        self._last_digests: dict[str, str] = {inputs: digest for inputs, digest, _ in rows}
        self._stored_keys: dict[tuple[str, str], str] = {(inputs, digest): key for inputs, digest, key in rows}
        self._new_controls: dict[tuple[str, str], Control] = {}
        self._new_verdict_keys: set[str] = set()

    def control(self, inputs_hash: str, digest: str | None) -> Control | None:
        """With no digest, the last one that the task's image had stands in."""
        place = inputs_hash, digest or self._last_digests.get(inputs_hash, "")
        return self._new_controls.get(place) or self._stored_control(self._stored_keys.get(place, ""))

    def save_control(self, control: Control) -> Control:
        """Stores a control as the newest of its task. A record never changes, so each revision has its own key."""
        with self._lock:
            revision = self._revisions.get(control.instance_id, -1) + 1
            control = replace(control, key=fingerprint(keys.conditions_of(control), revision), revision=revision)
            self._revisions[control.instance_id] = revision
            self._new_controls[control.basis, control.image_digest] = control
            self._last_digests[control.basis] = control.image_digest
        self._store.add([control])
        return control

    def settle_on(self, control: Control) -> Control:
        """The known control of this task and image, or else this one. It is stored as the task's newest.

        `status` and the plan go by a task's newest control, so that must be the one in use.
        """
        with self._lock:
            known = self.control(control.basis, control.image_digest)
            if known and known.revision == self._revisions[control.instance_id]:
                return known
            return self.save_control(known or control)

    def verdict(self, control: Control, patch: str, settings: Labelling, stop_early: bool) -> Verdict | None:
        """A verdict from an earlier run, if it tells all that is wanted."""
        verdict = self._stored_verdict(_verdict_key(control, patch))
        if verdict is None and stop_early:
            verdict = self._stored_verdict(_verdict_key(control, patch, _STOPPED_EARLY))
        if verdict is not None:
            return verdict
        lazy_pass = self._stored_verdict(_verdict_key(control, patch, _WITHOUT_GOLD))
        if lazy_pass and (not control.gold_runs or pass_stands(lazy_pass, control, settings)):
            return lazy_pass
        return None

    def save_verdict(self, verdict: Verdict, control: Control, patch: str) -> Verdict:
        qualifiers = []
        if verdict.stopped_early:
            qualifiers.append(_STOPPED_EARLY)
        if not control.gold_runs:
            qualifiers.append(_WITHOUT_GOLD)
        key = _verdict_key(control, patch, *qualifiers)
        verdict = replace(verdict, key=key, instance_id=control.instance_id, image_digest=control.image_digest)
        if key not in self._new_verdict_keys:
            self._store.add([verdict])
            self._new_verdict_keys.add(key)
        return verdict
