"""Runs inside the sandbox, and lists the files of the work tree that any program opens during the install step.

It returns once it is watching, and goes on in the background until the file `stop-watching` exists in the folder that
it was given. Then it writes the file `reads` there, unless it may have missed something. It must run on Python 3.5.
"""

import ctypes
import os
import select
import struct
import sys

# These are from inotify(7). A new hard link changes a file's attributes.
_ATTRIBUTES_CHANGED, _OPENED, _OVERFLOW, _IS_FOLDER = 0x4, 0x20, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")


def _watch_work_tree() -> "tuple[int, dict[int, bytes]]":
    """The descriptor that gives the events, and the folder of each watch."""
    libc = ctypes.CDLL(None)
    events = libc.inotify_init()
    walk = [folder for folder, _, _ in os.walk(b".") if b".git" not in folder.split(b"/")]
    folders = {libc.inotify_add_watch(events, folder, _OPENED | _ATTRIBUTES_CHANGED): folder for folder in walk}
    if -1 in folders:
        sys.exit("the kernel refuses to watch the work tree")
    return events, folders


def _paths_in(data: bytes, folders: "dict[int, bytes]") -> "set[bytes]":
    paths = set()
    position = 0
    while position < len(data):
        watch, mask, _, length = _EVENT.unpack_from(data, position)
        position += _EVENT.size + length
        if mask & _OVERFLOW:
            sys.exit(1)
        if length and not mask & _IS_FOLDER:
            name = data[position - length : position].rstrip(b"\0")
            paths.add(os.path.normpath(os.path.join(folders[watch], name)))
    return paths


def main(scratch: str) -> None:
    events, folders = _watch_work_tree()
    if os.fork():
        return
    paths = set()  # type: set[bytes]
    while True:
        is_over = os.path.exists(os.path.join(scratch, "stop-watching"))
        if select.select([events], [], [], 0 if is_over else 0.02)[0]:
            paths |= _paths_in(os.read(events, 1 << 20), folders)
        elif is_over:
            break
    with open(os.path.join(scratch, "reads"), "wb") as file:
        file.write(b"\0".join(paths))


if __name__ == "__main__":
    main(sys.argv[1])
