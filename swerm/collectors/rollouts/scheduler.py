"""Runs the wanted rollouts, each policy at its own pace, and labels each as it ends."""

import itertools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

from swerm.collectors.rollouts.gateway import Supervision
from swerm.collectors.rollouts.gateway.errors import PolicyRefused, RequestRefused
from swerm.collectors.rollouts.health import Health
from swerm.collectors.rollouts.plan import BUDGET_SPENT, Slot, Tally, TaskPlan
from swerm.collectors.rollouts.rollout import Agent, NeverActed
from swerm.collectors.sealing import seal
from swerm.errors import Failure, Outage, UserError
from swerm.labelers.grader import Grader
from swerm.labelers.judges import Judges
from swerm.labelers.judges.base import Attempt
from swerm.labelers.labels import Outcome, save_label
from swerm.recipe import Recipe
from swerm.records import Incident, Trajectory
from swerm.store.lease import LeaseLost
from swerm.support.parallel import let_ctrl_c_interrupt
from swerm.support.progress import Progress

SECONDS_BEFORE_RESTART = 2


@dataclass
class _OpenTask:
    """A task whose rollouts are under way."""

    plan: TaskPlan
    order: int
    waiting: list[Slot]
    """The slots that are not queued yet, because the task may be given up before their turn."""
    under_way: int = 0
    has_begun: bool = False
    resources: ExitStack = field(default_factory=ExitStack)


@dataclass(order=True)
class _Job:
    """Earlier tasks go first, so that few images are in use at a time."""

    priority: tuple[int, int]
    task: _OpenTask = field(compare=False)
    slot: Slot = field(compare=False)


@dataclass(frozen=True)
class _Lane:
    """One policy's share of the run."""

    agent: Agent
    health: Health
    jobs: queue.PriorityQueue[_Job] = field(default_factory=queue.PriorityQueue)


@dataclass(frozen=True)
class _Rollout:
    """A rollout that awaits its verdict. `resources` holds the attempt open."""

    trajectory: Trajectory
    attempt: Attempt
    resources: ExitStack


class Collection:
    def __init__(self, recipe: Recipe, grader: Grader, plans: list[TaskPlan], check_lease: Callable[[], None]) -> None:
        """Installs the scaffolds that the plans need. Raises UserError."""
        self.tally = Tally()
        self._recipe = recipe
        self._grader = grader
        self._judges = Judges(grader)
        self._plans = plans
        self._over = threading.Event()
        self._supervision = Supervision(self._over, check_lease)
        wanted = {slot.policy.name for plan in plans for slot in plan.slots}
        self._lanes = {
            policy.name: _Lane(
                Agent.install(policy, recipe, grader.engine), Health(policy, recipe.collect, self._supervision)
            )
            for policy in recipe.policies
            if policy.name in wanted
        }
        self._progress = Progress("Rollouts", sum(len(plan.slots) for plan in plans))
        self._labelling = ThreadPoolExecutor(2 * recipe.label.workers)
        self._sequence = itertools.count()
        self._lock = threading.RLock()
        self._open_tasks = len(plans)
        self._crash: BaseException | None = None

    def run(self) -> None:
        with self._lock:
            for order, plan in enumerate(self._plans):
                self._queue_slots(_OpenTask(plan, order, list(plan.slots)))
        for lane in self._lanes.values():
            for _ in range(lane.agent.policy.concurrency):
                threading.Thread(target=self._guarded, args=[self._work, lane], daemon=True).start()
        let_ctrl_c_interrupt()
        try:
            self._over.wait()
        finally:
            self._over.set()
            self._labelling.shutdown(wait=False, cancel_futures=True)
        if self._crash:
            raise self._crash

    def _guarded(self, function: Callable[..., None], *arguments: object) -> None:
        """After an unforeseen error, such as a full disk, no more money may be spent."""
        try:
            function(*arguments)
        except BaseException as error:
            self._crash = self._crash or error
            self._over.set()

    # The methods from here to `_work` keep the accounts of tasks and slots.

    def _queue_slots(self, task: _OpenTask) -> None:
        """Queues the task's next rollouts: all of them, or as many as `give_up_after` still allows."""
        count = task.plan.allowance(task.under_way)
        allowed, task.waiting = task.waiting[:count], task.waiting[count:]
        for slot in allowed:
            self._lanes[slot.policy.name].jobs.put(_Job((task.order, next(self._sequence)), task, slot))
        task.under_way += len(allowed)
        if task.under_way == 0:
            self._close(task)

    def _close(self, task: _OpenTask) -> None:
        if task.waiting:
            cause = f"given up: nothing solved the task in {task.plan.tries} tries"
            self._grader.store.add([Incident(task.plan.task.instance_id, "collect", cause)])
            self.tally.not_run["the task was given up"] += len(task.waiting)
            self._progress.advance(len(task.waiting))
        task.resources.close()
        self._open_tasks -= 1
        if self._open_tasks == 0:
            self._over.set()

    def _end(self, job: _Job, outcome: Outcome) -> None:
        with self._lock:
            self.tally.outcomes[outcome] += 1
            if not isinstance(outcome, Failure):
                job.task.plan.tries += 1
            if outcome == "resolved":
                job.task.plan.solved = True
            self._advance(job.task)

    def _skip(self, job: _Job, reason: str) -> None:
        with self._lock:
            self.tally.not_run[reason] += 1
            self._advance(job.task)

    def _advance(self, task: _OpenTask) -> None:
        task.under_way -= 1
        self._progress.advance(detail=f"${self.tally.cost:,.2f}")
        self._queue_slots(task)

    def _work(self, lane: _Lane) -> None:
        """The loop of one of a policy's workers."""
        while not self._over.is_set():
            try:
                job = lane.jobs.get(timeout=0.5)
            except queue.Empty:
                continue
            try:
                self._fill(lane, job)
            except LeaseLost:
                raise
            except (Outage, UserError) as error:
                if not self._over.is_set():
                    self._note_failure(lane, job, error)

    def _note_failure(self, lane: _Lane, job: _Job, error: Outage | UserError) -> None:
        self._grader.store.add([Incident(job.slot.key, "collect", str(error))])
        lane.health.note_failure(error)
        self._end(job, error.failure if isinstance(error, Outage) else Failure("run", str(error)))

    def _fill(self, lane: _Lane, job: _Job) -> None:
        reason = self._why_not_start(lane, job.task)
        if reason:
            self._skip(job, reason)
            return
        rollout = self._roll_out_with_restart(lane, job)
        with rollout.resources:
            self._grader.store.add([rollout.trajectory])
            rollout = replace(rollout, resources=rollout.resources.pop_all())
        lane.health.note_success()
        with self._lock:
            self.tally.rollouts += 1
            self.tally.masked += rollout.trajectory.masked
        if self._judges.of(job.task.plan.task).judges_stored_work:
            self._labelling.submit(self._guarded, self._label, job, rollout)
        else:  # Its sandbox is still running, and these must not pile up.
            self._label(job, rollout)

    def _why_not_start(self, lane: _Lane, task: _OpenTask) -> str | None:
        """Checks the task and the policy before any money is spent. Both checks can take long."""
        if reason := self._why_stopped(lane):
            return reason
        self._begin(task)
        control = self._judges.of(task.plan.task).control(task.plan.task)
        if control.unusable:
            return f"{task.plan.task.instance_id} is unusable: {control.unusable}"
        lane.health.prove_once()
        return self._why_stopped(lane)

    def _why_stopped(self, lane: _Lane) -> str | None:
        if self.tally.spends(self._recipe.collect):
            return BUDGET_SPENT
        return f"policy {lane.agent.policy.name} was stopped" if lane.health.is_stopped else None

    def _begin(self, task: _OpenTask) -> None:
        """The first rollout of a task also begins to pull the next task's image."""
        with self._lock:
            if task.has_begun:
                return
            task.has_begun = True
            judge = self._judges.of(task.plan.task)
            task.resources.enter_context(judge.working_on(task.plan.task, len(task.plan.slots)))
            for following in self._plans[task.order + 1 : task.order + 2]:
                if not following.unusable:
                    self._grader.engine.images.pull_ahead(following.task.image)

    def _roll_out_with_restart(self, lane: _Lane, job: _Job) -> _Rollout:
        """A rollout that the engine broke off starts once more."""
        try:
            return self._roll_out(lane, job)
        except Outage as outage:
            if outage.failure.cause != "engine" or self._over.wait(SECONDS_BEFORE_RESTART):
                raise
        return self._roll_out(lane, job)

    def _roll_out(self, lane: _Lane, job: _Job) -> _Rollout:
        plan = job.task.plan
        network = self._recipe.network_of(plan.source)
        with ExitStack() as resources:
            attempt = resources.enter_context(
                self._judges.of(plan.task).attempt(plan.task, network, lane.agent.folders)
            )
            raw = self._let_agent_work(lane, job, attempt)
            is_held_out = plan.source.split == "test"
            raw = replace(raw, source=plan.source.name, slot=job.slot.key, run="live", held_out=is_held_out)
            return _Rollout(seal(raw, job.slot.attempt), attempt, resources.pop_all())

    def _let_agent_work(self, lane: _Lane, job: _Job, attempt: Attempt) -> Trajectory:
        """Where an ending may be the server's fault, it counts only if the policy passes another trial call."""
        agent, task = lane.agent, job.task.plan.task
        gateway = agent.open_gateway(task, job.slot.sample, attempt.workspace, self._recipe.collect, self._supervision)
        try:
            episode, work = agent.run(task, attempt, gateway)
        except PolicyRefused:
            raise
        except (NeverActed, RequestRefused):
            lane.health.prove()
            raise
        finally:
            with self._lock:
                self.tally.cost += gateway.cost
                self.tally.tokens += gateway.prompt_tokens + gateway.completion_tokens
        if episode.is_malformed:
            lane.health.prove()
        return agent.trajectory(task, episode, work, gateway)

    def _label(self, job: _Job, rollout: _Rollout) -> None:
        trajectory = rollout.trajectory
        with rollout.resources:
            verdict = rollout.attempt.verdict()
            outcome = save_label(self._grader, job.task.plan.task, trajectory.id, verdict, trajectory.cut_short)
        self._end(job, outcome)
