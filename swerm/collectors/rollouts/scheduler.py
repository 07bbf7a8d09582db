"""Runs the wanted rollouts, each policy at its own pace, and labels each as it ends."""

import itertools
import logging
import queue
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from swerm.collectors.rollouts.plan import BUDGET_SPENT, Slot, Tally, TaskPlan
from swerm.collectors.rollouts.policy import Caller, ModelOutage, PolicyRefused, RequestRefused, Supervision
from swerm.collectors.rollouts.rollout import MALFORMED, NeverActed, prove_policy, roll_out
from swerm.collectors.rollouts.workspace import Workspace
from swerm.collectors.sealing import seal
from swerm.errors import Failure, Outage, UserError
from swerm.labelers.grader import Grader
from swerm.labelers.labels import Outcome, save_label
from swerm.labelers.scripts import install_script
from swerm.recipe import Policy, Recipe
from swerm.records import Control, Incident, Task, Trajectory
from swerm.store.lease import LeaseLost
from swerm.support.parallel import let_ctrl_c_interrupt
from swerm.support.progress import Progress

logger = logging.getLogger(__name__)
ENGINE_ATTEMPTS = 2
OUTAGES_BEFORE_STOP = 10


@dataclass
class _Open:
    """A task whose rollouts are under way."""

    plan: TaskPlan
    order: int
    waiting: list[Slot]
    running: int = 0
    resources: ExitStack = field(default_factory=ExitStack)
    begun: bool = False


class Collection:
    def __init__(self, recipe: Recipe, grader: Grader, plans: list[TaskPlan], check_lease: Callable[[], None]) -> None:
        self.tally = Tally()
        self._recipe, self._grader, self._plans = recipe, grader, plans
        self._progress = Progress("Rollouts", sum(len(plan.slots) for plan in plans))
        self._queues = {policy.name: queue.PriorityQueue[tuple[int, int, _Open, Slot]]() for policy in recipe.policies}
        self._labelling = ThreadPoolExecutor(2 * recipe.label.workers)
        self._sequence = itertools.count()
        self._stopped: dict[str, str] = {}
        self._outages: Counter[str] = Counter()
        self._proved: set[str] = set()
        self._proving = {policy.name: threading.Lock() for policy in recipe.policies}
        self._lock = threading.RLock()
        self._over = threading.Event()
        self._supervision = Supervision(self._over, check_lease)
        self._open_tasks = len(plans)
        self._crash: BaseException | None = None

    def run(self) -> None:
        with self._lock:
            for order, plan in enumerate(self._plans):
                self._release(_Open(plan, order, list(plan.slots)))
        for policy in self._recipe.policies:
            for _ in range(policy.concurrency):
                threading.Thread(target=self._guarded, args=[self._serve, policy.name], daemon=True).start()
        let_ctrl_c_interrupt()
        try:
            self._over.wait()
        finally:
            self._over.set()
            self._labelling.shutdown(wait=False, cancel_futures=True)
        if self._crash:
            raise self._crash

    def _guarded(self, function: Callable[..., None], *arguments: object) -> None:
        try:
            function(*arguments)
        except BaseException as error:  # Such as a full disk: no more money may be spent.
            self._crash = self._crash or error
            self._over.set()

    def _release(self, task: _Open) -> None:
        """Queues the task's next rollouts: all of them, or as many as `give_up_after` still allows."""
        plan, count = task.plan, task.plan.allowance(task.running)
        for slot in task.waiting[:count]:
            self._queues[slot.policy.name].put((task.order, next(self._sequence), task, slot))
        task.running += len(task.waiting[:count])
        del task.waiting[:count]
        if task.running == 0:
            if task.waiting:
                cause = f"given up: nothing solved the task in {plan.tries} tries"
                self._grader.store.add([Incident(plan.task.instance_id, "collect", cause)])
                self.tally.not_run["the task was given up"] += len(task.waiting)
                self._progress.advance(len(task.waiting))
            task.resources.close()
            self._open_tasks -= 1
            if self._open_tasks == 0:
                self._over.set()

    def _end(self, task: _Open, tally: Counter[Any], outcome: Outcome | str) -> None:
        with self._lock:
            tally[outcome] += 1
            task.running -= 1
            task.plan.tries += outcome in ("resolved", "unresolved")
            task.plan.solved |= outcome == "resolved"
            self._progress.advance(detail=f"${self.tally.cost:,.2f}")
            self._release(task)

    def _reason_to_stop(self, policy: str) -> str | None:
        return BUDGET_SPENT if self.tally.spends(self._recipe.collect) else self._stopped.get(policy)

    def _serve(self, policy: str) -> None:
        while not self._over.is_set():
            try:
                _, _, task, slot = self._queues[policy].get(timeout=0.5)
            except queue.Empty:
                continue
            if reason := self._reason_to_stop(policy):
                self._end(task, self.tally.not_run, reason)
                continue
            try:
                self._fill(task, slot)
            except LeaseLost:
                raise
            except (Outage, UserError) as outage:
                if not self._over.is_set():
                    self._note_outage(task, slot, outage)

    def _note_outage(self, task: _Open, slot: Slot, outage: Exception) -> None:
        name = slot.policy.name
        self._grader.store.add([Incident(slot.key, "collect", str(outage))])
        with self._lock:
            self._outages[name] += isinstance(outage, ModelOutage)
            down = self._outages[name] >= max(OUTAGES_BEFORE_STOP, slot.policy.concurrency)
        if down or isinstance(outage, PolicyRefused):
            self._stop_policy(name, outage)
        failure = outage.failure if isinstance(outage, Outage) else Failure("run", str(outage))
        self._end(task, self.tally.outcomes, failure)

    def _stop_policy(self, name: str, cause: Exception) -> None:
        with self._lock:
            if name not in self._stopped:
                self._stopped[name] = f"policy {name} was stopped"
                logger.warning(f"Stopping policy {name}: {cause}")

    def _prove(self, policy: Policy) -> None:
        """One trial call for all of a policy's workers. A policy that fails it is stopped."""
        with self._proving[policy.name]:
            if policy.name in self._proved or policy.name in self._stopped:
                return
            try:
                prove_policy(policy, self._recipe.collect, self._supervision)
            except ModelOutage as outage:
                self._stop_policy(policy.name, outage)
                raise
            self._proved.add(policy.name)

    def _prove_again(self, policy: Policy) -> None:
        """After a failure that may be the server's: it can have been restarted with other settings."""
        prove_policy(policy, self._recipe.collect, self._supervision)

    def _fill(self, task: _Open, slot: Slot) -> None:
        plan, engine = task.plan, self._grader.engine
        with self._lock:
            if not task.begun:
                task.begun = True
                task.resources.enter_context(self._grader.working_on(plan.task, len(plan.slots)))
                for following in self._plans[task.order + 1 : task.order + 2]:
                    if not following.unusable:
                        engine.pull_ahead(following.task.image)
        if (control := self._grader.control(plan.task)).unusable:  # Before any money is spent.
            return self._end(task, self.tally.not_run, f"{plan.task.instance_id} is unusable: {control.unusable}")
        self._prove(slot.policy)
        if reason := self._reason_to_stop(slot.policy.name):
            return self._end(task, self.tally.not_run, reason)
        with ExitStack() as lease:
            digest = lease.enter_context(engine.lease(plan.task.image))
            raw = self._roll_out(plan, slot, control, digest)
            raw = replace(raw, source=plan.source.name, slot=slot.key, run="live", held_out=plan.source.split == "test")
            trajectory = seal(raw, slot.attempt)
            self._grader.store.add([trajectory])
            with self._lock:
                self.tally.rollouts += 1
                self.tally.masked += trajectory.masked
                self._outages[slot.policy.name] = 0
            self._labelling.submit(self._guarded, self._label, task, trajectory, raw.patch, lease.pop_all())

    def _attempt(self, plan: TaskPlan, slot: Slot, control: Control, digest: str, caller: Caller) -> Trajectory:
        """The install step gets the network if it had it under the controls, and the agent only if the recipe says."""
        task, limits = plan.task, self._recipe.collect
        network = limits.network or (control.install and control.network)
        with self._grader.engine.start(digest, task.workdir, network) as box:
            workspace = Workspace.prepare(box, task, install_script(task, control.network) if control.install else b"")
            if network and not limits.network:
                box.disconnect()
            return roll_out(task, slot.policy, limits, caller, workspace, partial(self._resolves, task))

    def _resolves(self, task: Task, patch: str) -> bool:
        """The verdict is stored, so labelling the same patch later costs nothing."""
        return self._grader.grade(task, patch).state == "resolved"

    def _roll_out(
        self, plan: TaskPlan, slot: Slot, control: Control, digest: str, attempts: int = ENGINE_ATTEMPTS
    ) -> Trajectory:
        caller = Caller(slot.policy, self._recipe.collect, self._supervision, plan.task.instance_id, slot.sample)
        try:
            trajectory = self._attempt(plan, slot, control, digest, caller)
            if trajectory.exit_status == MALFORMED:
                self._prove_again(slot.policy)
            return trajectory
        except PolicyRefused:
            raise
        except (NeverActed, RequestRefused):
            self._prove_again(slot.policy)
            raise
        except Outage as outage:
            if attempts == 1 or outage.failure.cause != "engine" or self._over.wait(2):
                raise
        finally:
            with self._lock:
                self.tally.cost += caller.cost
                self.tally.tokens += caller.prompt_tokens + caller.completion_tokens
        return self._roll_out(plan, slot, control, digest, attempts - 1)

    def _label(self, task: _Open, trajectory: Trajectory, patch: str | None, lease: ExitStack) -> None:
        """Grades the patch as the agent left it, before any secret in it was masked."""
        with lease:
            outcome: Outcome = Failure("patch", "the agent destroyed its repository")
            if patch is not None:
                verdict = self._grader.grade(task.plan.task, patch)
                outcome = save_label(self._grader, task.plan.task, trajectory.id, verdict, trajectory.cut_short)
        self._end(task, self.tally.outcomes, outcome)
