# shellcheck shell=bash source=/dev/null
# Runs the install step and the tests, and reports. harness.py sets the SWERM_ variables, and sources this file.

. "$SWERM_IO/refresh.sh"

if [ -n "$SWERM_INSTALL" ]; then
    save_trusted_files
    (. "$SWERM_IO/install.sh") || say install-failed
    restore_trusted_files
fi

if [ -n "$SWERM_PROBE" ] && [ -e "$SWERM_IO/probe/before.sh" ]; then
    . "$SWERM_IO/probe/before.sh"
fi

# Zero is also what Python 2 has by default. The probe takes the seed away from the processes that tests start.
if [ -n "$SWERM_SEEDED" ] && [ -z "$PYTHONHASHSEED" ]; then
    export PYTHONHASHSEED=0 SWERM_OUR_SEED=yes
fi

say tests
(. "$SWERM_IO/command.sh") </dev/null
say exit $?
if [ -n "$SWERM_PROBE" ] && [ -e "$SWERM_IO/probe/after.sh" ]; then
    . "$SWERM_IO/probe/after.sh"
fi
cat "$SWERM_IO/outcomes" "$SWERM_IO/outcomes.running" 2>/dev/null | say_bytes outcomes
if [ -e "$SWERM_IO/probe/swerm_witness/notes" ]; then
    say_bytes witness <"$SWERM_IO/probe/swerm_witness/notes"
fi
if [ -e "$SWERM_IO/probe/unsteady" ]; then
    say unsteady
fi
if [ -e "$SWERM_IO/probe/shortcut" ]; then
    say_bytes shortcut <"$SWERM_IO/probe/shortcut"
fi
say free "$(free_kilobytes)"

# Only the interpreter's bytecode and pytest's are kept. Another import hook, which puts a tag of its own in the file's
# name, may be the very code that a patch changes.
if [ -n "$SWERM_HARVEST" ]; then
    forget_bytecode gold
    find . -name .git -prune -o -path '*/__pycache__/*.pyc' -newer "$SWERM_IO/start" -print0 |
        grep -zE '\.[a-z]+-?[0-9]+(-pytest-[^/]*|-PYTEST)?\.pyc$' >"$SWERM_IO/compiled"
    tar -cf "$SWERM_IO/bytecode.tar" --null -T "$SWERM_IO/compiled"
    if [ -s "$SWERM_IO/compiled" ] && [ "$(wc -c <"$SWERM_IO/bytecode.tar")" -lt 22000000 ]; then
        say_bytes bytecode <"$SWERM_IO/bytecode.tar"
    fi
fi
