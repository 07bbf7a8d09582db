"""The processes that a training will run on, as far as the recipe and this host can tell."""

import os
import shlex
import shutil
from dataclasses import dataclass

from swerm.errors import UserError, require_extra
from swerm.recipe import Train
from swerm.support.parallel import cores

H100_BYTES = 85 * 10**9
H100_PROCESSORS = 132
# Useful operations a second, by the bytes of a value. A GPU's are assumed: 30% of an H100's peak in bf16.
H100_SPEED = {2: 300e12, 4: 25e12}
CORE_SPEED = {2: 90e9, 4: 40e9}
CORE_SPEED_IN_EMULATED_BF16 = 3e9
SPEED_BY_GENERATION = {7: 0.1, 8: 0.4}
"""Of one of a GPU's processors, against an H100's, by the major number of its compute capability."""


@dataclass(frozen=True)
class Hardware:
    name: str
    is_gpu: bool
    nodes: int
    processes_each: int
    """On each node."""
    memory: int
    """The bytes that each process can have on its device."""
    host_memory: int | None
    """Those of a node, if this host is one."""
    value_bytes: int
    """2 in bf16, and 4 in fp32."""
    speed: float
    """The operations a second of each process."""

    @property
    def processes(self) -> int:
        return self.nodes * self.processes_each

    @property
    def precision(self) -> str:
        return "bf16" if self.value_bytes == 2 else "fp32"


def is_in_job() -> bool:
    """Whether this is one of the processes that swerm's launch, or the user's torchrun, started."""
    return "RANK" in os.environ


def needs_launch(settings: Train) -> bool:
    return not is_in_job() and (settings.launcher is not None or (settings.gpus or 1) > 1)


def hardware_for(settings: Train) -> Hardware:
    """Refuses settings that ask for what is plainly not there."""
    if is_in_job():
        processes = int(os.environ.get("WORLD_SIZE", 1))
        processes_each = int(os.environ.get("LOCAL_WORLD_SIZE", processes))
        return _like_this_host(settings, processes // processes_each, processes_each)
    if settings.launcher is None:
        if settings.nodes > 1:
            raise UserError(
                f"Training on {settings.nodes} nodes needs a `launcher` under [train], such as srun or ssh."
            )
        return _like_this_host(settings, 1, settings.gpus or 1)
    if settings.device == "cpu":
        return _like_this_host(settings, settings.nodes, settings.gpus or 1)
    value_bytes = 4 if settings.precision == "fp32" else 2
    return Hardware(
        name="GPU, taken to be as fast as an H100",
        is_gpu=True,
        nodes=settings.nodes,
        processes_each=settings.gpus or 1,
        memory=_stated_memory(settings) or H100_BYTES,
        host_memory=None,
        value_bytes=value_bytes,
        speed=H100_SPEED[value_bytes],
    )


def check_launcher(settings: Train) -> None:
    launcher = settings.launcher
    if launcher is None or is_in_job():
        return
    try:
        program, *_ = shlex.split(launcher)
    except ValueError:
        raise UserError(f"The launcher under [train] is empty, or has an open quote: {launcher!r}.") from None
    if "{" not in program and not shutil.which(program):
        raise UserError(f"The launcher under [train] begins with {program}, which is no program on this host.")


def _stated_memory(settings: Train) -> int | None:
    return int(settings.gpu_memory_gb * 1e9) if settings.gpu_memory_gb else None


def _like_this_host(settings: Train, nodes: int, processes_each: int) -> Hardware:
    require_extra("train", "Training")
    from swerm.model.devices import local_device

    device = local_device(settings.precision, only_cpu=settings.device == "cpu")
    wanted_gpus = processes_each if settings.gpus and settings.device != "cpu" else 0
    if device.gpus < wanted_gpus:
        raise UserError(
            f"[train] asks for {wanted_gpus} GPUs on a node, and this host has {device.gpus}. "
            "Lower `gpus`, or name a `launcher` that reaches other hosts."
        )
    host_memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if device.gpus:
        memory = _stated_memory(settings) or device.memory
        size = device.processors / H100_PROCESSORS
        speed = H100_SPEED[device.value_bytes] * size * SPEED_BY_GENERATION.get(device.generation, 1)
    else:
        memory = host_memory // processes_each
        core_speed = CORE_SPEED_IN_EMULATED_BF16 if device.is_emulated else CORE_SPEED[device.value_bytes]
        speed = core_speed * cores() / processes_each
    return Hardware(
        device.name, bool(device.gpus), nodes, processes_each, memory, host_memory, device.value_bytes, speed
    )
