# shellcheck shell=bash

# Renames tests in their files, by two programs for sed: $1 renames functions, and $2 renames titles.
# What the patch wrote keeps the old names, apart from the test functions inside Rust's source files.
rename_tests() {
    local path rules
    printf '%s\n' "$1" >"$SWERM_IO/functions.sed"
    printf '%s\n' "$1" "$2" >"$SWERM_IO/all.sed"
    local -A patched=()
    while IFS= read -r -d '' path; do
        patched[$path]=yes
    done <"$SWERM_IO/patch/paths"

    while IFS= read -r -d '' path; do
        [ -f "$path" ] || continue
        if [[ $path = *.rs ]]; then
            rules=functions
        elif [ -z "${patched[$path]}" ]; then
            rules=all
        else
            continue
        fi
        # A file that holds none of the tests keeps its time, and so is not built again.
        sed -E -f "$SWERM_IO/$rules.sed" "./$path" >"$SWERM_IO/renamed" || continue
        cmp -s "$SWERM_IO/renamed" "./$path" || cat "$SWERM_IO/renamed" >"./$path"
    done < <(files_with_tests | sort -zu)
}

# The files of the test patch, or if there is none, all that may hold tests.
files_with_tests() {
    cat "$SWERM_IO/tests/paths" 2>/dev/null || git ls-files -z | grep -ziE 'test|spec|\.t$'
    git grep -lzF '#[test]' -- '*.rs'
}
