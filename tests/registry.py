"""A real image registry on loopback."""

from contextlib import contextmanager

from tests import servers


@contextmanager
def serving_images(folder):
    """Gives the registry's address."""
    port = servers.free_port()
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with servers.process(["docker-registry", "serve", folder / "config.yml"], port):
        yield f"127.0.0.1:{port}"
