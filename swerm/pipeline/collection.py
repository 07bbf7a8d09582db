"""Runs the wanted rollouts, each policy at its own pace, and labels each as it ends."""

import itertools
import queue
import threading
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from swerm.collectors.policy import Caller, PolicyRefused
from swerm.collectors.rollout import roll_out
from swerm.collectors.sealing import seal
from swerm.console import Progress, warn
from swerm.errors import Outage, UserError
from swerm.labelers.grader import Grader
from swerm.parallel import let_ctrl_c_interrupt
from swerm.pipeline.label import save_label
from swerm.pipeline.plan import BUDGET_SPENT, Slot, Tally, TaskPlan
from swerm.recipe import Recipe
from swerm.records import Incident, Trajectory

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
    def __init__(self, recipe: Recipe, grader: Grader, plans: list[TaskPlan]) -> None:
        self.tally = Tally()
        self._recipe, self._grader, self._plans = recipe, grader, plans
        self._progress = Progress("Rollouts", sum(len(plan.slots) for plan in plans))
        self._queues = {policy.name: queue.PriorityQueue[tuple[int, int, _Open, Slot]]() for policy in recipe.policies}
        self._labelling = ThreadPoolExecutor(2 * recipe.label.workers)
        self._sequence = itertools.count()
        self._stopped: dict[str, str] = {}
        self._outages: Counter[str] = Counter()
        self._lock = threading.RLock()
        self._over = threading.Event()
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

    def _end(self, task: _Open, tally: Counter[str], outcome: str) -> None:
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
            except (Outage, UserError) as outage:
                if not self._over.is_set():
                    self._note_outage(task, slot, outage)

    def _note_outage(self, task: _Open, slot: Slot, outage: Exception) -> None:
        name = slot.policy.name
        self._grader.store.add([Incident(slot.key, "collect", str(outage))])
        with self._lock:
            self._outages[name] += str(outage).startswith("model")
            down = self._outages[name] >= max(OUTAGES_BEFORE_STOP, slot.policy.concurrency)
            if (down or isinstance(outage, PolicyRefused)) and name not in self._stopped:
                self._stopped[name] = f"policy {name} was stopped"
                warn(f"Stopping policy {name}: {outage}")
        self._end(task, self.tally.outcomes, str(outage))

    def _fill(self, task: _Open, slot: Slot) -> None:
        plan, engine = task.plan, self._grader.engine
        with self._lock:
            if not task.begun:
                task.begun = True
                task.resources.enter_context(self._grader.working_on(plan.task, len(plan.slots)))
                for following in self._plans[task.order + 1 : task.order + 2]:
                    engine.pull_ahead(following.task.image)
        if (control := self._grader.control(plan.task)).unusable:  # Before any money is spent.
            return self._end(task, self.tally.not_run, f"{plan.task.instance_id} is unusable: {control.unusable}")
        if reason := self._reason_to_stop(slot.policy.name):
            return self._end(task, self.tally.not_run, reason)
        with ExitStack() as lease:
            digest = lease.enter_context(engine.lease(plan.task.image))
            raw = replace(self._roll_out(plan, slot, digest), source=plan.source.name, slot=slot.key, run="live")
            trajectory = seal(replace(raw, held_out=plan.source.split == "test"), slot.key)
            self._grader.store.add([trajectory])
            with self._lock:
                self.tally.rollouts += 1
                self.tally.masked += trajectory.masked
                self._outages[slot.policy.name] = 0
            self._labelling.submit(self._guarded, self._label, task, trajectory.id, raw.patch, lease.pop_all())

    def _roll_out(self, plan: TaskPlan, slot: Slot, digest: str, attempts: int = ENGINE_ATTEMPTS) -> Trajectory:
        limits = self._recipe.collect
        caller = Caller(slot.policy, limits, self._over, plan.task.instance_id, slot.sample)
        try:
            with self._grader.engine.start(digest, plan.task.workdir, limits.network) as box:
                return roll_out(plan.task, slot.policy, limits, caller, box)
        except Outage as outage:
            if attempts == 1 or not str(outage).startswith("engine") or self._over.wait(2):
                raise
        finally:
            with self._lock:
                self.tally.cost += caller.cost
                self.tally.tokens += caller.prompt_tokens + caller.completion_tokens
        return self._roll_out(plan, slot, digest, attempts - 1)

    def _label(self, task: _Open, trajectory_id: str, patch: str | None, lease: ExitStack) -> None:
        """Grades the patch as the agent left it, before any secret in it was masked."""
        with lease:
            outcome = "patch: the agent destroyed its repository"
            if patch is not None:
                verdict = self._grader.grade(task.plan.task, patch)
                outcome = save_label(self._grader, task.plan.task, trajectory_id, verdict)
        self._end(task, self.tally.outcomes, outcome)
