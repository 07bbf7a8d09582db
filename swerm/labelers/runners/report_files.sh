# shellcheck shell=bash
# Finds the reports that this run wrote. One that the image or the patch brought is older, and does not count.

mark_the_time() {
    touch "$SWERM_IO/probe/time"
    sleep 0.02 # File times move in steps of some milliseconds.
}

# Gathers the new files that are named like $1 and hold the pattern $2, in the project and at the paths that follow.
gather_reports() {
    local name=$1 content=$2 path
    shift 2
    find . "$@" \( -name .git -o -name node_modules \) -prune -o \
        -type f -name "$name" -newer "$SWERM_IO/probe/time" -print0 2>/dev/null | sort -z |
        while IFS= read -r -d '' path; do
            if grep -qaE "$content" "$path"; then
                tr -d '\0' <"$path"
                echo
            fi
        done >"$SWERM_IO/outcomes"
}
