"""`pytest --engine apptainer`: the tests that are written for Docker, with Apptainer running their containers."""

from contextlib import contextmanager
from pathlib import Path

import docker

from swerm.sandboxes.apptainer import ApptainerEngine
from swerm.sandboxes.apptainer.images import ApptainerImages, describe
from swerm.sandboxes.docker.images import DockerImages

# A part of a test's id, and why it is skipped. tests/sandboxes/test_apptainer.py has Apptainer's own forms of these.
ONLY_ON_DOCKER = {
    "sandboxes/test_docker.py": "it looks into Docker",
    "sandboxes/test_outages.py": "it looks into Docker",
    "a_container_has_limits": "it looks into Docker",
    "no_container_outlives_its_run": "it looks into Docker",
    "only_the_containers_of_dead_runs": "it looks into Docker",
    "no_engine_is_one_message": "it looks into Docker",
    "only_dockers_snap": "it looks into Docker",
    "emulation_is_named": "it looks into Docker",
    "folder_user_and_entry_point": "root is the only user on Apptainer",
}


class _DockersImages(ApptainerImages):
    """Converting the tests' many images would take an hour, so Docker's layers are read in place. That needs root."""

    def __init__(self, settings, closed):
        super().__init__(settings, closed)
        self._api = docker.from_env(timeout=600).api
        self._docker = DockerImages(self._api, settings, self._api.version()["Arch"], closed)

    def on_disk(self, image):
        return self._docker.on_disk(image)

    @contextmanager
    def lease(self, image):
        with self._docker.lease(image) as digest:
            yield digest

    def details(self, digest):
        found = self._api.inspect_image(digest)
        return describe(digest, found["Architecture"], found["Config"] or {}, found["Size"])

    def layers(self, digest):
        folders = self._api.inspect_image(digest)["GraphDriver"]["Data"]
        return tuple(Path(name) for name in [folders["UpperDir"], *folders.get("LowerDir", "").split(":")] if name)


class OnDockersImages(ApptainerEngine):
    def __init__(self, settings, workers):
        super().__init__(settings, workers)
        self.images = _DockersImages(settings, self._closed)
