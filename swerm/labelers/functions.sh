# shellcheck shell=bash
# Shell functions for a test run. `say` reports to the host, on a line that begins with $SWERM_MARK.
# A path can hold any byte but NUL, so each path in a list ends with a NUL, and no path is ever said as it is.

say() { printf '\n%s %s\n' "$SWERM_MARK" "$*"; }
say_bytes() { say "$1" "$(base64 | tr -d '\n')"; }

# Runs `git apply`, which takes a diff whole and exactly or not at all.
exact() { git apply --whitespace=nowarn ${SWERM_APPLY_FLAGS:+"$SWERM_APPLY_FLAGS"} "$@" 2>/dev/null; }

free_kilobytes() {
    local free
    df -Pk . | { read -r _; read -r _ _ _ free _; echo "$free"; }
}

# Asks the repository that holds the file, which can be a submodule.
is_tracked() {
    local path=./$1
    git -C "${path%/*}" --literal-pathspecs ls-files --error-unmatch -- "${path##*/}" >/dev/null 2>&1
}

# Rewrites the diff in $1 without the hunks that are already there. Fails if no hunk is left.
drop_applied_hunks() {
    local diff=$1 name=$2 hunk any_left=
    cp "$diff.head" "$diff"
    for hunk in "$diff".hunk*; do
        cat "$diff.head" "$hunk" >"$diff.one"
        if ! exact --check "$diff.one" && exact -R --check "$diff.one"; then
            say note "skipped a hunk of $name: it is already there"
        else
            cat "$hunk" >>"$diff"
            any_left=yes
        fi
    done
    [ -n "$any_left" ]
}

# Applies the diff in $1 to the existing file $2, which notes call $3. Each try is looser than the one before.
apply_edit() {
    local diff=$1 path=$2 name=$3
    drop_applied_hunks "$diff" "$name" || return 0
    exact "$diff" && return
    if exact --ignore-whitespace "$diff"; then
        say note "applied $name with white space ignored"
        return
    fi
    command -v patch >/dev/null || say broken "the image has no \`patch\` program"
    # GNU patch would follow a link to a folder that the patch may not change. The dot keeps a final newline.
    [ "$(realpath -- "$path"; echo .)" = "$(pwd -P)/$path"$'\n.' ] || return
    patch --batch --forward --fuzz=5 --no-backup-if-mismatch -r - "./$path" <"$diff" || return
    say note "applied $name with fuzz"
}

# Applies the diff in $1 to the file $2, as loosely as the official harnesses do, but never in reverse.
apply_file() {
    local diff=$1 path=$2 name
    exact "$diff" && return
    name=$(<"$diff.name")
    if exact -R --check "$diff"; then
        say note "skipped $name: the change is already there"
    elif [ -e "$diff.head" ]; then
        apply_edit "$diff" "$path" "$name"
    elif grep -q '^new file mode' "$diff" && [ -f "$path" ] && ! is_tracked "$path"; then
        rm -- "$path" && exact "$diff" && say note "replaced $name, an untracked file of the image"
    else
        return 1
    fi
}

# Applies the patch in the folder $SWERM_IO/$1. Callers stop on failure, so a part of a patch is never tested.
apply_patch() {
    local folder=$SWERM_IO/$1 number=0 path
    [ -e "$folder/whole" ] || return 0
    SWERM_APPLY_FLAGS=$(<"$folder/flags")
    exact "$folder/whole" && return
    while IFS= read -r -d '' path; do
        number=$((number + 1))
        apply_file "$folder/$number" "$path" || { say note "$(<"$folder/$number.name") does not fit"; return 1; }
    done <"$folder/paths"
}

# Removes the bytecode of the files that $SWERM_IO/$1 changes: an edit can keep a file's size and second.
forget_bytecode() {
    local path name stale=()
    [ -e "$SWERM_IO/$1/paths" ] || return 0
    while IFS= read -r -d '' path; do
        path=./$path name=${path##*/}
        [[ $name = *.py ]] && stale+=("${path%/*}/__pycache__/${name%.py}".*.pyc "${path}c")
    done <"$SWERM_IO/$1/paths"
    printf '%s\0' "${stale[@]}" | xargs -0 rm -f -- 2>/dev/null
    return 0
}

# An image's set-up can have edited a test file, so that the test patch fits only the base commit's.
apply_tests() {
    local path
    [ -e "$SWERM_IO/tests/whole" ] || return 0
    if ! exact "$SWERM_IO/tests/whole"; then
        while IFS= read -r -d '' path; do
            git --literal-pathspecs checkout -q "$1" -- "$path" 2>/dev/null
        done <"$SWERM_IO/tests/paths"
        apply_patch tests || return
    fi
    # The same time in every run keeps these files' bytecode valid from one to the next.
    xargs -0 touch -c -t 200101010000 -- <"$SWERM_IO/tests/paths"
    forget_bytecode tests
}

# Archives those of the files named on standard input that exist.
archive() {
    local path
    while IFS= read -r -d '' path; do
        [ -f "$path" ] && printf './%s\0' "$path"
    done | tar -cf - --null -T -
}

# An install step runs the patch's code, such as setup.py, and must not leave the tests or their runner changed.
save_trusted_files() {
    { find . \( "${SWERM_RUNNER_FILES[@]}" \) -print0; cat "$SWERM_IO/test-files"; } | archive >"$SWERM_IO/trusted.tar"
}

restore_trusted_files() {
    find . \( "${SWERM_RUNNER_FILES[@]}" \) -newer "$SWERM_IO/start" -delete
    tar -xf "$SWERM_IO/trusted.tar"
}
