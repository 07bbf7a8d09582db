"""The log of a training's metrics."""

import json
from pathlib import Path

from swerm.outputs import Output
from swerm.support.files import write_jsonl

FILE = "metrics.jsonl"


class MetricsLog:
    """It is kept with the checkpoints. It also grows in the model's folder, unless an earlier model's log is there."""

    def __init__(self, output: Output, checkpoints: Path, steps_done: int) -> None:
        self.path = checkpoints / FILE
        self._copies = [self.path] if output.earlier else [self.path, output.grow(FILE)]
        text = next((path.read_text("utf-8") for path in self._copies if path.exists()), "")
        whole_lines = map(json.loads, text.split("\n")[:-1])
        kept = [line for line in whole_lines if line["step"] <= steps_done]
        for path in self._copies:
            write_jsonl(path, kept)

    def add(self, step: int, values: dict[str, float]) -> None:
        for path in self._copies:
            with path.open("a", encoding="utf-8") as file:
                file.write(json.dumps({"step": step} | values) + "\n")
