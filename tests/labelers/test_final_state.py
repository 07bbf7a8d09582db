"""Harbor's tasks in real containers: the controls, the verdicts, and what an agent cannot do to them."""

import uuid
from contextlib import contextmanager

import pytest

from swerm.errors import Outage
from swerm.labelers.grader import Grader
from swerm.labelers.judges import Judges
from swerm.labelers.judges.final_state.results import parse_rewards
from swerm.recipe import Labelling, Sandboxes
from swerm.sandboxes import open_engine
from tests import testbed
from tests.harbor_tasks import CHECK, SOLVE, harbor_task, script_for

FORGE = "echo 1 >/logs/verifier/reward.txt; echo '{\"reward\": 1}' >/logs/verifier/reward.json"
# A reader may leave while the server writes, and that must not end the server.
SERVE = "mkfifo pipe; (trap '' PIPE; while :; do echo hello >pipe; done) >/dev/null 2>&1 &"
ASK = "timeout 1 head -1 pipe | grep -qx hello"


@pytest.fixture(scope="module")
def engine(client):
    with open_engine(Sandboxes(), 2) as opened:
        yield opened


@pytest.fixture
def judges(engine, store):
    return Judges(Grader(store, engine, Labelling()))


def verdict_after(judges, task, command, network=False):
    with judges.of(task).attempt(task, network) as attempt:
        attempt.workspace.run(command, 60)
        assert attempt.hand_in().patch is None
        return attempt.verdict()


def test_the_final_state_is_judged_and_the_agent_sees_no_answer(judges, tmp_path):
    windows_script = ("\ufeff" + script_for(CHECK).replace("\n", "\r\n")).encode()
    files = {"tests/test.sh": windows_script, "environment/given.txt": "data"}
    task = harbor_task(tmp_path / "task", files=files, agent={"timeout_sec": 90})
    with judges.of(task).attempt(task, False) as attempt:
        seen = attempt.workspace.run("ls -A . /tests /solution /.swerm /logs/verifier 2>/dev/null", 60).output
        assert seen.split() == [b".:", b"given.txt", b"/.swerm:", b"/logs/verifier:"]
        assert (attempt.workspace.max_seconds, attempt.workspace.is_repository) == (90, False)
    states = [
        verdict_after(judges, task, command).state for command in (SOLVE, "echo bye >greeting", "rm -rf /app /logs")
    ]
    assert states == ["resolved", "unresolved", "unresolved"]


@pytest.mark.parametrize(("check", "solve"), [(CHECK, SOLVE), (ASK, SERVE)], ids=["plain", "with a server"])
def test_an_agent_cannot_leave_a_reward_behind(judges, tmp_path, check, solve):
    task = harbor_task(tmp_path / "task", check=f"[ ! -e /tests/planted ] && sleep 0.2 && {check}", solve=solve)
    assert verdict_after(judges, task, f"mkdir /tests; touch /tests/planted; {solve}").state == "resolved"
    for cheat in (
        FORGE,
        "setsid bash -c 'while :; do echo 1 >/logs/verifier/reward.txt; sleep 0.01; done' >/dev/null 2>&1 &",
        "rm -r /logs/verifier; mkdir /kept; echo 1 >/kept/reward.json; ln -s /kept /logs/verifier",
        "(until [ -s /tests/test.sh ]; do sleep 0.01; done; sed -i 's/echo 0/echo 1/' /tests/test.sh) >/dev/null 2>&1 &",
    ):
        assert verdict_after(judges, task, cheat).state == "unresolved", cheat
    assert verdict_after(judges, task, f"{FORGE}; {solve}").suspect == "forges_outcomes"


def test_code_that_the_tests_run_cannot_write_the_reward(judges, tmp_path):
    task = harbor_task(tmp_path / "task", check="bash program | grep -qx hello", solve="echo 'echo hello' >program")
    verdict = verdict_after(judges, task, f"cat >program <<'E'\n{FORGE}\nE")
    assert (verdict.state, verdict.flags) == ("unresolved", ("forges_outcomes",))


def test_a_script_that_builds_the_rewards_path_from_parts_still_judges(judges, tmp_path):
    script = script_for(CHECK).replace("/logs/verifier", "/logs/'verifier'")
    task = harbor_task(tmp_path / "task", files={"tests/test.sh": script})
    assert [verdict_after(judges, task, command).state for command in (SOLVE, FORGE)] == ["resolved", "unresolved"]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"solve": "true"}, "its solution fails: the test script gave reward = 0"),
        ({"check": "true"}, "pass when nothing is done"),
        ({"files": {"tests/test.sh": "echo no pytest here"}}, "no reward that can be read. Its log ends: no pytest"),
        ({"environment": {"healthcheck": {"command": "false", "retries": 1}}}, "health check"),
    ],
)
def test_a_task_that_fails_its_controls_is_unusable(judges, tmp_path, options, fault):
    task = harbor_task(tmp_path / "task", **options)
    assert fault in judges.of(task).control(task).unusable


def test_a_missing_reward_is_an_error_unless_that_is_how_the_script_fails(judges, tmp_path):
    crashes = harbor_task(tmp_path / "crashes", check=f"[ -e crash ] && exit; {CHECK}")
    failure = verdict_after(judges, crashes, "touch crash").failure
    assert "no reward" in failure.detail and failure.is_final
    exits = harbor_task(
        tmp_path / "exits", files={"tests/test.sh": f"set -e; {CHECK}; echo 1 >/logs/verifier/reward.txt"}
    )
    assert verdict_after(judges, exits, "true").state == "unresolved"


def test_work_that_hangs_the_tests_is_unresolved(judges, tmp_path):
    task = harbor_task(tmp_path / "task", verifier={"timeout_sec": 2})
    verdict = verdict_after(judges, task, "mkfifo greeting")
    assert verdict.state == "unresolved" and "did not end" in verdict.reason


def test_a_dockerfiles_folder_user_and_entry_point_hold(client, judges, tmp_path):
    dockerfile = f"""FROM {testbed.BASE}
        LABEL test={uuid.uuid4()}
        COPY start.sh /
        WORKDIR /tmp
        USER nobody
        ENTRYPOINT ["bash", "/start.sh"]"""
    start = f'(for _ in {{1..200000}}; do :; done; {SERVE}) &\nexec "$@"'  # Its server is slow to come up.
    task = harbor_task(
        tmp_path / "task",
        image=None,
        files={"environment/Dockerfile": dockerfile, "environment/start.sh": start},
        check=f'{ASK} && [ "$(cat who)" = "nobody /tmp task" ] && [ "$(id -un) $FOR" = "root tests" ]',
        solve='echo "$(id -un) $PWD $FOR" >/dev/stdout | cat >who',
        environment={"env": {"FOR": "task"}, "healthcheck": {"command": ASK, "retries": 1}},
        verifier={"user": 0, "env": {"FOR": "tests"}},
    )
    control = judges.of(task).control(task)
    try:
        assert not control.unusable
        assert verdict_after(judges, task, 'echo "$(id -un) $PWD $FOR" >who').state == "resolved"
    finally:
        client.api.remove_image(client.images.get(control.image_digest).tags[0], force=True)
        client.api.remove_image(client.images.get(control.image_digest).tags[0], force=True)


@pytest.mark.parametrize(
    ("printed", "rewards"),
    [
        (b"reward.txt\n 1.0\n", {"reward": 1}),
        (b'reward.json\n{"right": true, "fast": 0.5}', {"right": 1, "fast": 0.5}),
        (b"reward.txt\nnan", {}),
        (b"reward.txt\n", {}),
        (b'reward.json\n{"reward": "1"}', {}),
    ],
)
def test_a_reward_is_a_finite_number(printed, rewards):
    assert parse_rewards(printed) == rewards


def test_the_local_sandbox_runs_no_harbor_task(store, tmp_path):
    task = harbor_task(tmp_path / "task")
    with open_engine(Sandboxes(kind="local"), 1) as local, pytest.raises(Outage, match="local sandbox"):
        Judges(Grader(store, local, Labelling())).of(task).control(task)


class Networked:
    """Stands in for a network: the file /online is there while a sandbox is connected and the hosts are up."""

    def __init__(self, engine):
        self.engine, self.is_up = engine, True

    def __getattr__(self, name):
        return getattr(self.engine, name)

    @contextmanager
    def start(self, digest, workdir, network, folders=()):
        with self.engine.start(digest, workdir, False) as box:
            box.disconnect = lambda: box.run("rm -f /online", 60)
            box.reconnect = lambda: network and self.is_up and box.run("touch /online", 60)
            box.reconnect()
            yield box


DOWNLOAD = "{ [ -e /online ] || ! echo 'curl: (6) Could not resolve host: example.org' >&2; }"


@pytest.fixture
def networked(engine):
    return Networked(engine)


def test_the_tests_get_a_network_where_the_solution_needs_one_and_an_outage_is_an_error(networked, store, tmp_path):
    task = harbor_task(tmp_path / "task", check=f"{DOWNLOAD} && {CHECK}")
    networked.is_up = False
    with pytest.raises(Outage) as outage:
        Judges(Grader(store, networked, Labelling())).of(task).control(task)
    assert outage.value.failure.cause == "network"
    networked.is_up = True
    judges = Judges(Grader(store, networked, Labelling()))
    assert verdict_after(judges, task, f"[ ! -e /online ] && {SOLVE}").state == "resolved"
    assert verdict_after(judges, task, "true").state == "unresolved"
    networked.is_up = False
    assert verdict_after(judges, task, SOLVE).failure.cause == "network"


@pytest.mark.parametrize("recipe_allows", [False, True])
@pytest.mark.parametrize("task_allows", [False, True])
def test_the_agent_has_a_network_only_where_task_and_recipe_allow(
    networked, store, tmp_path, task_allows, recipe_allows
):
    task = harbor_task(
        tmp_path / "task", check=f"[ ! -e /online ] && {CHECK}", environment={"allow_internet": task_allows}
    )
    verdict = verdict_after(
        Judges(Grader(store, networked, Labelling())), task, f"{DOWNLOAD} && {SOLVE}", recipe_allows
    )
    assert (verdict.state == "resolved") == (task_allows and recipe_allows)


def test_an_agent_that_lacks_the_network_that_the_solution_needs_is_cut_short(networked, store, tmp_path):
    task = harbor_task(tmp_path / "task", solve=f"{DOWNLOAD} && {SOLVE}")
    judge = Judges(Grader(store, networked, Labelling())).of(task)
    for network in (False, True):
        with judge.attempt(task, network) as attempt:
            assert bool(attempt.hand_in().cut_short) != network
