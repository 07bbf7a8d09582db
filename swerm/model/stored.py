"""A model whose weights stay in their files until a process asks for its own rows of each.

transformers fuses the experts as it loads them, so each process would hold the whole model in its private memory.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers
from accelerate import init_empty_weights
from safetensors import safe_open

from swerm.model.shape import KNOWN_MODELS

_FUSED_EXPERTS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
"""The matrices of one expert in a file, by the weight in which transformers stacks those of all experts."""


class _Tensor(NamedTuple):
    file: Path
    name: str
    shape: tuple[int, ...]


class _Piece(NamedTuple):
    """A stored tensor, and its place in a weight."""

    tensor: _Tensor
    expert: int | None = None
    first_row: int = 0


class StoredWeight(torch.nn.Parameter):
    """Stands in a model for a weight that has not been read. It has the weight's shape, and takes no memory."""

    pieces: list[_Piece]
    read_as: torch.dtype

    @torch.no_grad()
    def read_rows(self, start: int, into: torch.Tensor) -> None:
        """Fills `into` with the rows from `start` on. The rows of fused experts are the experts."""
        wanted = range(start, start + len(into))
        by_file = defaultdict(list)
        for piece in self.pieces:
            if wanted and (piece.expert is None or piece.expert in wanted):
                by_file[piece.tensor.file].append(piece)
        for path, pieces in by_file.items():
            with safe_open(path, "pt") as file:
                for tensor, expert, first_row in pieces:
                    if expert is None:
                        into.copy_(file.get_slice(tensor.name)[start : wanted.stop].to(self.read_as))
                    else:
                        place = into[expert - start].narrow(0, first_row, tensor.shape[0])
                        place.copy_(file.get_tensor(tensor.name).to(self.read_as))


def _tensors_in(folder: Path) -> Iterator[_Tensor]:
    """Those of the files that transformers would read."""
    files = [folder / "model.safetensors"]
    index = folder / "model.safetensors.index.json"
    if not files[0].exists():
        files = transformers.utils.hub.get_checkpoint_shard_files(folder, index)[0] if index.exists() else []
    for path in files:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                yield _Tensor(Path(path), name, tuple(file.get_slice(name).get_shape()))


def _take_pieces(name: str, shape: torch.Size, tensors: dict[str, _Tensor]) -> list[_Piece] | None:
    """Removes a weight's tensors from `tensors`. Returns None if they are not all there, in the right shape."""
    if name in tensors:
        return [_Piece(tensors.pop(name))] if tensors[name].shape == shape else None
    experts, _, fused = name.rpartition(".")
    parts = _FUSED_EXPERTS.get(fused)
    if parts is None:
        return None
    rows = shape[1] // len(parts)
    pieces = []
    for expert in range(shape[0]):
        for number, part in enumerate(parts):
            tensor = tensors.pop(f"{experts}.{expert}.{part}.weight", None)
            if tensor is None or tensor.shape != (rows, shape[2]):
                return None
            pieces.append(_Piece(tensor, expert, number * rows))
    return pieces


def unread_model(location: str, folder: Path, dtype: torch.dtype) -> Any | None:
    """The model at `location`, whose files are in `folder`, with a StoredWeight for each weight.

    Returns None unless it is a known model whose weights match its files one for one. transformers must load any other.
    """
    config = transformers.AutoConfig.from_pretrained(location)
    if config.model_type not in KNOWN_MODELS or getattr(config, "quantization_config", None):
        return None
    with init_empty_weights(include_buffers=False):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
    model.tie_weights()
    tensors = {tensor.name: tensor for tensor in _tensors_in(folder)}
    for name, empty in list(model.named_parameters()):
        pieces = _take_pieces(name, empty.shape, tensors)
        if pieces is None:
            return None
        weight = StoredWeight(torch.full((), torch.nan, dtype=dtype).expand(empty.shape))
        weight.pieces, weight.read_as = pieces, dtype
        module, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(module), attribute, weight)
    model.tie_weights()
    if (folder / "generation_config.json").exists():
        model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return None if tensors else model
