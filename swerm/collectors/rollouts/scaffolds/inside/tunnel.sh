# shellcheck shell=bash
# The host's side of the way from a sandbox to its gateway; relay.py is the other side. They share these files:
#   call, call-is-ready     an HTTP request of the agent, until it has the answer, and a sign that it is to be fetched
#   answer                  the HTTP response
#   wake-host, wake-relay   pipes, on which each side waits for the other
#   output, exit-code       what the agent's program printed, and how it ended
#   report                  what its scaffold says of the run
#   scratch/                a folder for the scaffold's own files
# The agent may be another user. It can write these files but not replace them, so the host follows no link of its.

# Makes the files in the current folder.
create_files() {
    mkfifo -m 666 wake-host wake-relay &&
        touch call call-is-ready answer output exit-code report &&
        chmod 666 call call-is-ready answer output exit-code report &&
        mkdir -m 777 scratch &&
        chmod a+rx . .. &&
        chmod a+r ./*
}

# Runs the command in $2... in the background, as a process group of its own, and prints the group's id.
# $1 is the folder of the files.
start_agent() {
    local folder=$1
    shift
    set -m
    {
        "$@"
        echo $? >"$folder/exit-code"
        echo 1<>"$folder/wake-host"
    } </dev/null >"$folder/output" 2>&1 &
    echo $!
}

wake_relay() {
    echo 1<>wake-relay
}

# Waits up to a second for the agent in process group $1, and prints the event on a line, followed by its details.
next_event() {
    local is_alive=yes
    exec 3<>wake-host
    [ -s call-is-ready ] || [ -s exit-code ] || read -r -t 1 -u 3
    kill -0 "$1" 2>/dev/null || is_alive=
    if [ -s exit-code ]; then
        echo ended
        cat exit-code
    elif [ -s call-is-ready ]; then
        : >call-is-ready
        echo call
        exec cat call
    elif [ -n "$is_alive" ]; then
        echo working
    fi
}

# Ends the agent in process group $1, and the terminals that it opened with the tmux in $2.
stop_agent() {
    local socket
    kill -KILL -- "-$1"
    for socket in scratch/tmux-*/*; do
        [ ! -S "$socket" ] || "$2" -S "$socket" kill-server
    done
}
