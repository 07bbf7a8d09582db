# shellcheck shell=bash
# Makes Python, or pytest, load the probe.

export SWERM_OUTCOMES="$SWERM_IO/outcomes" PYTHONPATH="$SWERM_IO/probe${PYTHONPATH:+:$PYTHONPATH}"
if [ -e "$SWERM_IO/probe/swerm_plugin.py" ]; then
    export PYTEST_PLUGINS="swerm_plugin${PYTEST_PLUGINS:+,$PYTEST_PLUGINS}"
fi
