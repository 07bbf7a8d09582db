# shellcheck shell=bash
# Calls the function `parser` of the row's own source on what the test command printed.
# -I keeps the project's files out of Python's search path.

if command -v python3 >/dev/null; then
    python3 -I - "$SWERM_IO" <<'PYTHON'
import json, pathlib, runpy, sys

folder = pathlib.Path(sys.argv[1])
if (folder / "printed").exists():
    log = (folder / "printed").read_text(encoding="utf-8", errors="replace")
    statuses = runpy.run_path(str(folder / "probe" / "parser.py"))["parser"](log)
    (folder / "outcomes").write_text(json.dumps(statuses or {}))
PYTHON
else
    say broken "the image has no python3, which the row's own parser needs"
fi
:
