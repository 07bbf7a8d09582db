"""`make bench-scale`: a build and all ablations at the paper's size, and at a tenth of it. Needs 20 GB of disk."""

import random
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import SWERM, real_store, timed, verdict
from swerm.records import Label, Message, Trajectory, fingerprint
from swerm.store import Store
from swerm.support.parallel import by_size, ordered_map
from tests.factories import qwen_vocabulary
from tests.recipes import write_recipe

MEAN_CHARACTERS = 178_000  # About 50,000 of Qwen's tokens.
READ_BACK = (
    "import sys, datasets; rows = datasets.load_dataset(sys.argv[1], streaming=True)['train'].with_format('arrow')\n"
)
READ_BACK += "print(sum(len(batch) for batch in rows.iter(1000)))"


def fill(location, count):
    """Each trajectory joins pieces of real ones, with its digits and two letters swapped in a way of its own."""
    real, store = Store(real_store()), Store(location, create=True)
    digests = [digest for part in real.scan(Trajectory, "digest") for digest in part["digest"].to_pylist()]
    sources = sorted((t for t in real.find(Trajectory, "digest", digests) if t.messages), key=lambda t: t.id)

    def varied(number):
        chance = random.Random(number)
        letters = "".join(chance.sample("jqxz", 4)) + "".join(chance.sample("0123456789", 10))
        table = bytes.maketrans(b"jqxz0123456789", letters.encode())
        room, steps = MEAN_CHARACTERS * chance.lognormvariate(-0.08, 0.4), []
        while room > 0:
            for step in chance.choice(sources).messages:
                if room > 0 and len(step.content) < 100_000:
                    steps.append(
                        Message(step.role, step.content.encode().translate(table).decode(), "", step.tool_calls)
                    )
                    room -= len(step.content) + 40 + sum(len(call.arguments) for call in step.tool_calls)
        task, name = number // 10, fingerprint(number)
        origin = {"policy": f"policy{number % 3}", "source": f"source{task % 3}", "repo": f"owner/repo{task // 10}"}
        return replace(
            chance.choice(sources),
            messages=tuple(steps),
            id=name,
            digest=name,
            content=name,
            instance_id=f"t{task}",
            **origin,
        )

    def save(numbers):
        store.add([varied(number) for number in numbers])
        store.add([Label(fingerprint(number), random.Random(number).random() < 2 / 3) for number in numbers])

    list(ordered_map(save, by_size(range(count), lambda _: 1, 300), 2, fork=True))


def measure(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timed(sys.executable, "-c", f"from benchmarks.scale import fill; fill({name + '/store'!r}, {count})")
        recipe = write_recipe(folder, mix={"tokenizer": qwen_vocabulary() / "hf"}, ablate={"on_policy": "policy0"})
        build, ablate = timed(SWERM, "build", recipe), timed(SWERM, "ablate", recipe)
        read = timed(sys.executable, "-c", READ_BACK, folder / "dataset", env={"HF_HOME": name})
        from swerm.records import Length

        lengths = Store(folder / "store").columns(Length, "num_tokens")["num_tokens"].to_numpy()
        print(
            f"{count:,} trajectories of {np.mean(lengths):,.0f} tokens: "
            f"build {build.seconds:.0f} s, {build.peak_mb:,.0f} MB; "
            f"{len(list(folder.glob('ablations/*')))} manifests {ablate.seconds:.1f} s, {ablate.peak_mb:,.0f} MB; "
            f"{read.output.split()[-1]} training rows read back",
            flush=True,
        )
        return build, ablate


if __name__ == "__main__":
    build, ablate = [measure(int(count)) for count in sys.argv[1:] or (10_000, 100_000)][-1]
    verdict(
        {
            "a build in 10 minutes": build.seconds <= 600,
            "and 2 GB": build.peak_mb <= 2000,
            "manifests in 10 s": ablate.seconds <= 10,
        }
    )
