"""The controls of a Harbor task: its solution must pass, and doing nothing must not."""

from dataclasses import dataclass, replace

from swerm.errors import Cause, Outage
from swerm.labelers.grader import Grader
from swerm.labelers.judges.final_state.results import ScriptRun, Sign, shows_unreached_host
from swerm.labelers.judges.final_state.sandbox import Need, Unhealthy, open_sandbox
from swerm.records import Control, Task
from swerm.sources.harbor import Rule
from swerm.support.masking import mask


@dataclass(frozen=True)
class SolutionRun:
    needs: frozenset[Need]
    """Those that it was given, and those that it showed."""
    fault: str
    """Why it did not pass, if it did not."""
    log: str
    tests: ScriptRun | None = None


def run_solution(grader: Grader, task: Task, digest: str, needs: frozenset[Need]) -> SolutionRun:
    """Raises Outage."""
    online = Need.WORK_NETWORK in needs
    try:
        with grader.test_slots, open_sandbox(grader.engine, task, digest, needs, online) as sandbox:
            log = sandbox.solve(grader.settings.max_seconds)
            if sandbox.has_processes():
                needs |= {Need.PROCESSES}
            tests = sandbox.test(needs)
            written_elsewhere = {} if tests.rewards else sandbox.rewards_in_harbors_logs()
    except Unhealthy as error:
        return SolutionRun(needs, error.failure.detail, "")
    if written_elsewhere:  # The script builds the folder's name from parts, or a program of the image knows it.
        return run_solution(grader, task, digest, needs | {Need.HARBORS_LOGS})
    return SolutionRun(needs, "" if tests.passed else tests.summary, log + tests.log, tests)


def _networks_to_try(grader: Grader, task: Task) -> list[frozenset[Need]]:
    """From the least to the most that the task and the recipe allow."""
    settings = Rule.model_validate_json(task.rule).settings
    tries: list[frozenset[Need]] = [frozenset()]
    if grader.settings.network != "never":
        if settings.tests_network == "public":
            tries.append(frozenset({Need.TESTS_NETWORK}))
        if settings.agent_network == "public":
            tries.append(tries[-1] | {Need.WORK_NETWORK})
    return tries


def _first_to_pass(grader: Grader, task: Task, digest: str) -> SolutionRun:
    """The solution's run with the least network that lets it pass, or else its last run."""
    for network in _networks_to_try(grader, task):
        solution = run_solution(grader, task, digest, network)
        if not solution.fault:
            return solution
    if network and shows_unreached_host(solution.log):
        raise Outage("network", f"the solution of {task.instance_id} fails, and its log shows an unreachable host")
    return solution


def _run_nothing(grader: Grader, task: Task, digest: str, needs: frozenset[Need]) -> ScriptRun:
    with grader.test_slots, open_sandbox(grader.engine, task, digest, needs, online=False) as sandbox:
        return sandbox.test(needs)


def _last_words(log: str) -> str:
    ending = " ".join(mask(log[-2000:]).split())[-200:]
    return f". Its log ends: {ending}" if ending else ""


def run_controls(grader: Grader, task: Task, blank: Control) -> Control:
    """Raises Outage."""
    digest = blank.image_digest
    solution = _first_to_pass(grader, task, digest)
    needs = solution.needs
    if solution.fault or solution.tests is None:
        return replace(blank, unusable=f"its solution fails: {solution.fault}{_last_words(solution.log)}")
    if {Need.PROCESSES, Need.HARBORS_LOGS} <= needs:
        return replace(blank, unusable="a process that the agent leaves running could write its reward")
    for _ in range(grader.settings.gold_runs - 1):
        again = run_solution(grader, task, digest, needs)
        if again.fault and Need.TESTS_NETWORK in needs and shows_unreached_host(again.log):
            raise Outage("network", f"the solution of {task.instance_id} could not always reach a host")
        if again.fault:
            return replace(blank, unusable=f"flaky: its solution only sometimes passes: {again.fault}")

    nothing = _run_nothing(grader, task, digest, needs)
    if Need.TESTS_NETWORK in needs and Sign.UNREACHED_HOST in nothing.signs - solution.tests.signs:
        # An outage may have failed this control, so it runs again once the solution has shown that the hosts are up.
        check_solution(grader, task, digest, needs)
        nothing = _run_nothing(grader, task, digest, needs)
    if nothing.passed:
        return replace(blank, unusable="its tests pass when nothing is done")
    return replace(
        blank,
        needs=tuple(sorted(need.value for need in needs)),
        honest_signs=tuple(sorted(sign.value for sign in solution.tests.signs | nothing.signs)),
        network=Need.TESTS_NETWORK in needs,
        seconds=solution.tests.seconds,
        gold_runs=grader.settings.gold_runs,
    )


def check_solution(grader: Grader, task: Task, digest: str, needs: frozenset[Need]) -> None:
    """Raises Outage unless the solution passes now, as it did under the controls."""
    fault = run_solution(grader, task, digest, needs).fault
    if fault:
        cause: Cause = "network" if Need.TESTS_NETWORK in needs else "host"
        raise Outage(cause, f"with the solution of {task.instance_id} too, {fault}")
