# Shell functions for a test run. `say` reports to the host, on a line that begins with $SWERM_MARK.
# A path can hold any byte but NUL, so each path in a list ends with a NUL, and no path is ever said as it is.

say() { printf '\n%s %s\n' "$SWERM_MARK" "$*"; }
say_bytes() { say "$1" "$(base64 | tr -d '\n')"; }
exact() { git apply --whitespace=nowarn $SWERM_APPLY_FLAGS "$@" 2>/dev/null; }

# Asks the repository that holds the file, which can be a submodule.
is_tracked() {
    local path=./$1
    git -C "${path%/*}" --literal-pathspecs ls-files --error-unmatch -- "${path##*/}" >/dev/null 2>&1
}

# Applies the diff in $1 to the file $2, as loosely as the official harnesses do, but never in reverse.
apply_file() {
    local hunk name left=0
    exact "$1" && return
    name=$(<"$1.name")
    exact -R --check "$1" && say note "skipped $name: the change is already there" && return
    if [ -e "$1.head" ]; then
        cp "$1.head" "$1"
        for hunk in "$1".hunk*; do
            cat "$1.head" "$hunk" >"$1.one"
            if ! exact --check "$1.one" && exact -R --check "$1.one"; then
                say note "skipped a hunk of $name: it is already there"
            else
                cat "$hunk" >>"$1" && left=1
            fi
        done
        [ $left = 0 ] || exact "$1" && return
        exact --ignore-whitespace "$1" && say note "applied $name with white space ignored" && return
        command -v patch >/dev/null || say broken "the image has no \`patch\` program"
        # GNU patch would follow a link to a folder that the patch may not change.
        [ "$(realpath -- "$2"; echo .)" = "$(pwd -P)/$2"$'\n.' ] &&
            patch --batch --forward --fuzz=5 --no-backup-if-mismatch -r - "./$2" <"$1" &&
            say note "applied $name with fuzz"
    elif grep -q '^new file mode' "$1" && [ -f "$2" ] && ! is_tracked "$2"; then
        rm -- "$2" && exact "$1" && say note "replaced $name, an untracked file of the image"
    else
        false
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
