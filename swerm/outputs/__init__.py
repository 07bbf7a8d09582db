"""The one owner of what commands write. It replaces only what swerm wrote at a place for the same purpose."""

from swerm.outputs import kinds
from swerm.outputs.output import Other, Output, finished_work, is_unfinished, remove
from swerm.outputs.record import Content, Occupied, Work

__all__ = ["Content", "Occupied", "Other", "Output", "Work", "finished_work", "is_unfinished", "kinds", "remove"]
