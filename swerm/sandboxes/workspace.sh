# shellcheck shell=bash
# The host sends this with each command, so the agent cannot edit it.

# Runs the command in $2 for at most $1 seconds, with the variables that the script in $3 exports, as the user in $4 if
# there is one. The command writes to a pipe of its own. Once it has ended, what its background jobs still write there
# is read and thrown away.
run_command() {
    local end=end-of-output-$RANDOM$RANDOM$RANDOM
    # The output is connected only after bash has started, since an image's start-up files can print anything.
    # shellcheck disable=SC2016 # The new shell expands it.
    local start='exec >&4 2>&1 4>&-; IFS= read -r -d "" <&3; exec 3<&-; eval "unset REPLY; $REPLY"'
    {
        (
            timeout=$(command -v timeout)
            as_user=()
            if [ -n "$4" ]; then
                as_user=("$(command -v chroot || echo /usr/sbin/chroot)" --skip-chdir "--userspec=$4" /)
                chmod a+w /dev/fd/4 # Otherwise only root could open /dev/stdout.
            fi
            eval "$3"
            exec "$timeout" -k 2 "$1" "${as_user[@]}" "$BASH" -c "$start" bash 3<<<"$2"
        ) 4>&1 >/dev/null 2>&1
        code=$?
        printf '\n%s\n' "$end"
        exit "$code"
    } 2>/dev/null | {
        (
            ulimit -v 1000000 # An endless line must not take the sandbox's memory.
            LC_ALL=C exec sed -n -e "/^$end\$/q" -e p
        ) || echo "[The output is too long to show.]"
        cat <&0 >/dev/null &
    } 2>/dev/null
    return "${PIPESTATUS[0]}"
}
