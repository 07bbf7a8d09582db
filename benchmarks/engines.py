"""`make bench-engines`: the real patches on Apptainer, as an ordinary user, and on Docker. Needs root."""

import argparse
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import docker

from benchmarks.common import SWERM, timed, verdict, write_jsonl
from benchmarks.label import WORKERS
from benchmarks.label_workloads import task_rows
from tests import testbed
from tests.registry import serving_images

AS_USER = testbed.ROOT / ".ci/as-user"
QUICK_TASK = "pytest-dev__pytest-7571"

# The mirror and the images are its arguments. With no mirror, it prints the images that the user's cache lacks.
CONVERT = """
import sys
from swerm.recipe import Sandboxes
from swerm.sandboxes import open_engine
mirror, *images = sys.argv[1:]
with open_engine(Sandboxes(kind="apptainer", mirror=mirror), 1) as engine:
    for image in images:
        if mirror:
            with engine.images.lease(image):
                pass
        elif not engine.images.on_disk(image):
            print(image)
"""


def convert(client, images):
    """Brings Docker's images, given by name and id, into the user's cache by way of a registry."""
    missing = subprocess.check_output([AS_USER, "python", "-c", CONVERT, "", *images], text=True).split()
    if not missing:
        return
    with tempfile.TemporaryDirectory() as folder, serving_images(Path(folder)) as registry:
        for name in missing:
            client.api.tag(images[name], f"{registry}/{name}")
            try:
                assert "error" not in client.images.push(f"{registry}/{name}", "latest")
            finally:
                client.images.remove(f"{registry}/{name}", noprune=True)
        start = time.monotonic()
        subprocess.run([AS_USER, "python", "-c", CONVERT, registry, *missing], check=True)
        print(f"Pulled and converted {len(missing)} images in {time.monotonic() - start:.0f} s", flush=True)


def grade(folder, kind, rows, predictions):
    tasks, patches = write_jsonl(folder / "t.jsonl", rows), write_jsonl(folder / "p.jsonl", predictions)
    program = [AS_USER, "swerm"] if kind == "apptainer" else [SWERM]
    arguments = ["--tasks", tasks, "--predictions", patches, "--out", folder / kind, "--workers", WORKERS]
    run = timed(*program, "grade", *arguments, "--sandbox", kind)
    verdicts = [line["verdict"] for line in testbed.jsonl(folder / kind / "verdicts.jsonl")]
    rate = 60 * len(verdicts) / run.seconds
    print(
        f"  {kind:10}{run.seconds:6.0f} s {rate:6.1f} a minute   {dict(sorted(Counter(verdicts).items()))}", flush=True
    )
    return verdicts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="grade the patches of one task")
    predictions = testbed.jsonl(testbed.RUNNABLE / "predictions.jsonl")
    if parser.parse_args().quick:
        predictions = [prediction for prediction in predictions if prediction["instance_id"] == QUICK_TASK]
    wanted = {prediction["instance_id"] for prediction in predictions}
    testbed.build(wanted)
    rows = [row for name, row in task_rows().items() if name in wanted]

    # Several of the tasks have the same image under names of their own. Under one name, it is converted once.
    client = docker.from_env(timeout=600)
    ids = [client.images.get(row["image"]).id for row in rows]
    names = [f"swerm-testbed/{image_id[-12:]}" for image_id in ids]
    convert(client, dict(zip(names, ids, strict=True)))
    renamed = [row | {"image": name} for row, name in zip(rows, names, strict=True)]

    print(f"{len(predictions)} patches, {WORKERS} workers, empty stores", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.chown(folder, subprocess.check_output([AS_USER, "whoami"], text=True).strip())
        on_apptainer = grade(folder, "apptainer", renamed, predictions)
        on_docker = grade(folder, "docker", rows, predictions)
    labelled = set(on_apptainer) <= {"resolved", "unresolved"} and len(on_apptainer) == len(predictions)
    verdict({"every patch has a verdict": labelled, "the verdicts agree": on_apptainer == on_docker})


if __name__ == "__main__":
    main()
