"""A real image registry on loopback."""

import hashlib
import json
import re
import subprocess
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from swerm.sandboxes.apptainer.images import ARCHITECTURE
from tests import servers

PACKAGES = ["bash", "coreutils", "diffutils", "findutils", "grep", "gzip", "patch", "sed", "tar"]
OTHER_PROGRAMS = ["/usr/bin/git", "/usr/bin/perl", "/usr/bin/setsid", "/usr/bin/getent", "/bin/mount"]


@contextmanager
def serving_images(folder):
    """Gives the registry's address."""
    port = servers.free_port()
    (folder / "config.yml").write_text(
        f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
    )
    with servers.process(["docker-registry", "serve", folder / "config.yml"], port):
        yield f"127.0.0.1:{port}"


class Limiter:
    """Stands before the registry, and answers 429 to the first requests for a manifest."""

    def __init__(self, address):
        self.address, self.refusals, self.blobs = address, 0, 0

    def answer(self, method, path, headers, body):
        self.blobs += "/blobs/" in path
        if "/manifests/" in path and self.refusals:
            self.refusals -= 1
            return 429, {"errors": [{"code": "TOOMANYREQUESTS", "message": "You have reached your pull rate limit"}]}
        request = urllib.request.Request(
            f"http://{self.address}{path}", headers={"Accept": ",".join(headers.get_all("Accept", []))}
        )
        try:
            reply = urllib.request.urlopen(request)
        except urllib.error.HTTPError as error:
            reply = error
        return (
            reply.status,
            reply.read(),
            {k: v for k, v in reply.headers.items() if k.startswith(("Docker", "Content-Type"))},
        )


def small_root(folder):
    """Fills a folder with the shell and the basic programs of this Debian host, for an image that needs no Docker."""
    listed = subprocess.check_output(["dpkg", "--listfiles", *PACKAGES], text=True).split()
    programs = [path for path in listed if Path(path).parent.name == "bin"] + OTHER_PROGRAMS
    libraries = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    for name in ("bin", "tmp", "etc", "root", "usr"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "usr/bin").symlink_to("../bin")
    (folder / "bin/sh").symlink_to("bash")
    (folder / "etc/passwd").write_text("root:x:0:0::/root:/bin/bash\nnobody:x:65534:65534::/:/bin/bash\n")
    subprocess.run(["cp", "-fL", *{Path(path).name: path for path in programs}.values(), folder / "bin"], check=True)
    subprocess.run(["cp", "-L", "--parents", *set(re.findall(r"(/\S+) \(0x", libraries)), folder], check=True)
    return folder


def push(address, name, root, **config):
    """Pushes a folder as an image of one layer, and gives the image's id."""

    def send(method, url, data=b"", media_type="application/octet-stream"):
        with urllib.request.urlopen(
            urllib.request.Request(url, data, {"Content-Type": media_type}, method=method)
        ) as reply:
            return reply.headers["Location"]

    def upload(data, kind):
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        send("PUT", send("POST", f"http://{address}/v2/{name}/blobs/uploads/") + f"&digest={digest}", data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(data)}

    layer = upload(subprocess.check_output(["tar", "--owner=7", "--group=7", "-cC", root, "."]), "layer.v1.tar")
    rootfs = {"type": "layers", "diff_ids": [layer["digest"]]}
    whole = {"os": "linux", "architecture": ARCHITECTURE, "config": config, "rootfs": rootfs}
    configuration = upload(json.dumps(whole).encode(), "config.v1+json")
    media_type = "application/vnd.oci.image.manifest.v1+json"
    manifest = {"schemaVersion": 2, "mediaType": media_type, "config": configuration, "layers": [layer]}
    send("PUT", f"http://{address}/v2/{name}/manifests/latest", json.dumps(manifest).encode(), media_type)
    return configuration["digest"]
