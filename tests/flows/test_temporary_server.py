import subprocess
import sys

import pytest
from prefect.server.api.server import SubprocessASGIServer
from prefect.settings import temporary_settings

from swerm.errors import Outage
from swerm.flows import launch


def test_a_server_that_never_answers_is_ended_and_reported(monkeypatch):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as silent:
        monkeypatch.setattr(SubprocessASGIServer, "_instances", {})
        monkeypatch.setattr(SubprocessASGIServer, "_run_uvicorn_command", lambda _: silent)
        monkeypatch.setattr(launch, "SERVER_START_SECONDS", 1)
        with (
            temporary_settings({"server.ephemeral.startup_timeout_seconds": 0}),
            pytest.raises(Outage, match=r"did not start.*TIMEOUT_SECONDS above 1\."),
            launch._temporary_server(),
        ):
            pytest.fail("The flow must not start.")
        assert silent.poll() is not None
