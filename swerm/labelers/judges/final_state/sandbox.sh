# shellcheck shell=bash
# Shell functions for a sandbox whose final state is judged. The host sends them with each call.

PATH=/usr/bin:/bin:$PATH

# Makes the folders that Harbor's scripts expect, and prints the working directory.
set_up() {
    mkdir -p /logs/agent /logs/artifacts /logs/verifier &&
        chmod 777 /logs/agent /logs/artifacts /logs/verifier &&
        pwd -P
}

# Unpacks the archive that the host has put into the folder $1.
unpack_into() {
    mkdir -p "$1" && tar -xf "$SWERM_IO/upload.tar" -C "$1" && rm "$SWERM_IO/upload.tar"
}

# Succeeds if a process other than this script and the shells above it is in one of the states that $1 lists.
any_process_in() {
    local ours=" " pid=$BASHPID stat state file
    while [ "$pid" != 0 ]; do
        ours+="$pid "
        read -r stat <"/proc/$pid/stat"
        read -r _ pid _ <<<"${stat##*) }"
    done
    for file in /proc/[0-9]*/stat; do
        read -r stat 2>/dev/null <"$file" || continue
        read -r state _ <<<"${stat##*) }"
        [[ $1 != *"$state"* || $ours == *" ${stat%% *} "* ]] || return 0
    done
    return 1
}

# Succeeds if a process lives on. One that is about to end does not count.
anything_keeps_running() {
    for _ in 1 2 3 4 5; do
        any_process_in RSDT || return 1
        sleep 0.1
    done
}

# Waits until no process is busy, or for ten seconds. A server that has just been started is listening by then.
settle() {
    local quiet_looks=0 deadline=$((SECONDS + 10))
    while ((quiet_looks < 3 && SECONDS < deadline)); do
        if any_process_in RD; then
            quiet_looks=0
        else
            quiet_looks=$((quiet_looks + 1))
        fi
        sleep 0.05
    done
}

# Prints the name and the start of the reward file in the folder $1, if it has one. As in Harbor, JSON comes first.
# It uses no program, since the agent could have replaced any.
print_reward() {
    local name text
    for name in reward.json reward.txt; do
        if [ -f "$1/$name" ]; then
            IFS= read -r -d '' -n 65536 text <"$1/$name"
            printf '%s\n%s' "$name" "$text"
            return
        fi
    done
}

# Puts the tests in place of whatever lies there. They will write to the new folder $1, which gets the logs so far.
put_tests() {
    rm -rf /tests /logs/verifier/reward.json /logs/verifier/reward.txt
    unpack_into /tests && mkdir -m 777 "$1" || return
    cp -R /logs/verifier/. "$1"
    rm -rf "$1/reward.json" "$1/reward.txt"
    mkdir -p /logs/verifier
    [ -z "$(print_reward "$1")" ]
}

# Prints a hash of each file in the list that the host has put.
hash_tests() {
    cd /tests && xargs -0 sha256sum -- <"$SWERM_IO/test-files"
}
