"""The repository as an agent sees it: with its bug, and with nothing that gives the answer away."""

import shlex
from dataclasses import dataclass

from swerm.diffs import parse_diff
from swerm.errors import Outage
from swerm.labelers.scripts import FUNCTIONS, patch_files, sourced
from swerm.records import Task
from swerm.sandboxes.base import Result, Sandbox

# History is replaced by one commit of the tree as it stands, so what was dirty before the agent began is no part of
# its patch. A second copy of that repository stays outside the tree, whatever the agent does to the first.
_PREPARE = r"""
. "$SWERM_IO/setup.sh"
export PAGER=cat GIT_PAGER=cat PIP_PROGRESS_BAR=off TQDM_DISABLE=1
set -e
git config --global --add safe.directory '*'
git config --global user.name agent; git config --global user.email agent@localhost
apply_patch bug
while IFS= read -r path; do rm -f -- "$path"; done <"$SWERM_IO/hidden/paths"
set +e; forget_bytecode bug; forget_bytecode hidden; set -e
rm -rf "$SWERM_IO"/*
fresh=$SWERM_IO/fresh/.git
git init -q . && git add -A && git init -q "$SWERM_IO/fresh"
commit=$(git commit-tree -m "Initial commit" "$(git write-tree)")
echo "$commit" | git pack-objects -q --revs --window=0 "$fresh/objects/pack/pack" >/dev/null
mkdir -p "$fresh/info" .git/info && touch .git/info/exclude
{ cat .git/info/exclude; printf '\n%s' __pycache__/ '*.pyc' .pytest_cache/; } >"$fresh/info/exclude"
[ ! -d .git/modules ] || mv .git/modules "$fresh/"
rm -rf .git && cp -R "$fresh" .git
git update-ref HEAD "$commit" && git reset -q && rm -rf .git/logs .git/ORIG_HEAD && cp .git/index "$fresh/"
export -p >"$SWERM_IO/environment.sh"
echo "$commit"
"""
_DIFF = """
[ ! -d "$SWERM_IO/fresh/.git" ] || export GIT_DIR=$SWERM_IO/fresh/.git GIT_WORK_TREE=$PWD
git add -A --ignore-errors >/dev/null 2>&1
git -c core.quotePath=false diff --cached --binary --no-color --no-ext-diff --no-renames {commit} 2>/dev/null
"""
_AS_BINARY = """echo '* -diff' >"$SWERM_IO/fresh/.git/info/attributes"\n"""


@dataclass(frozen=True)
class Workspace:
    box: Sandbox
    commit: str

    @classmethod
    def prepare(cls, box: Sandbox, task: Task) -> "Workspace":
        hidden = "".join(f"{path}\n" for path in task.hidden_files).encode()
        bug = patch_files("bug", parse_diff(task.bug_patch, task.workdir))
        box.put(bug | {"hidden/paths": hidden, "setup.sh": sourced(task.setup)})
        result = box.run(FUNCTIONS + _PREPARE, 900)
        output = result.output.decode(errors="replace").strip()
        if result.code != 0:
            raise Outage(f"image: could not prepare the agent's repository: {output[-300:]}")
        return cls(box, output.split()[-1])

    def run(self, command: str, seconds: int) -> Result:
        """The time limit is kept inside the sandbox, which lives on. The host's deadline only backs it up."""
        shell = f"""timeout -k 2 {seconds} bash -c 'eval "$(cat <&3)"' 3<<<{shlex.quote(command)}"""
        return self.box.run(f'. "$SWERM_IO/environment.sh" 2>/dev/null\n{shell}', seconds + 30)

    def patch(self) -> str | None:
        """Every change since the start, new files included. None if the agent destroyed the means to tell."""
        for prefix in ("", _AS_BINARY):  # A file that is not UTF-8 survives only in a binary diff.
            result = self.box.run(prefix + _DIFF.format(commit=self.commit), 300)
            try:
                return result.output.decode() if result.code == 0 else None
            except UnicodeDecodeError:
                continue
        return None
