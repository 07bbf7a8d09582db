import os
import shutil

import pytest

from tests import servers
from tests.flows.s3 import KEYS, address, s3_server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Gives the address of a store of that name."""
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs SeaweedFS's `weed`")
    port = servers.free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in KEYS.items():
            patch.setenv(name, value)
        with s3_server(tmp_path_factory.mktemp("s3"), port) as server:
            yield lambda name: address(name, port)
            server.kill()  # Its data is done with, and a clean stop takes 15 seconds.
