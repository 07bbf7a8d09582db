# shellcheck shell=bash
# Shell functions that record a work tree in a git repository of our own, byte for byte. They read none of the
# settings, attributes or hooks that the agent can write. Lists of paths come in files, with a NUL after each path.

RECORD=$SWERM_IO/record
PATH=/usr/bin:/bin:$PATH

our_git() {
    env -i PATH="$PATH" HOME="$RECORD" GIT_CONFIG_NOSYSTEM=1 GIT_ATTR_NOSYSTEM=1 \
        "$SWERM_GIT" --git-dir="$RECORD" --work-tree=. -c core.compression=0 "$@"
}

start_record() {
    mkdir -p "$RECORD/info" && our_git init -q --template= || return
    [ ! -f .git/info/exclude ] || cp .git/info/exclude "$RECORD/info/"
    echo '* !diff -text -filter -ident !eol !working-tree-encoding' >"$RECORD/info/attributes"
}

# Prints the size of each file and link on a line, then a NUL, then their paths in the same order.
list_files() {
    find . \( -name .git -o -name __pycache__ \) -prune -o \( -type f -o -type l \) -print0 >"$RECORD/listing" &&
        xargs -0 -r stat -c %s -- <"$RECORD/listing" &&
        printf '\0' &&
        cat "$RECORD/listing"
}

# Prints the paths in the list $1 that the work tree's .gitignore files match.
list_ignored() {
    our_git check-ignore --no-index -z --stdin <"$1" || [ $? = 1 ]
}

# Prints the paths in the list $1 that are executable ELF files.
list_programs() {
    local LC_ALL=C path magic
    while IFS= read -r -d '' path; do
        if [ -f "./$path" ] && [ -x "./$path" ] && [ ! -L "./$path" ]; then
            IFS= read -r -d '' -n 4 magic <"./$path"
            [ "$magic" != $'\x7fELF' ] || printf '%s\0' "$path"
        fi
    done <"$1"
}

# Prints the recorded files that have been changed or deleted since.
list_changed() {
    our_git update-index -q --refresh >/dev/null
    our_git diff-files --name-only -z
}

# Forgets the paths in the list $1, records those in the list $2, and prints the id of the tree that results.
record() {
    our_git update-index --force-remove -z --stdin <"$1" &&
        our_git update-index --add --replace -z --stdin <"$2" &&
        our_git write-tree
}

# Merges each file of whole.tar into the work tree, and prints the id of the tree $1 with those files in it.
put_back() {
    local whole=$RECORD/whole path mode blob
    mkdir -p "$whole" && tar -xf "$SWERM_IO/whole.tar" -C "$whole" && our_git read-tree -m -i "$1" || return
    while IFS= read -r -d '' path; do
        our_git cat-file blob "$1:$path" >"$RECORD/cut" || return
        # This fails where the agent has removed the file, which then stays removed.
        our_git merge-file --union "./$path" "$RECORD/cut" "$whole/$path"
        mode=100644
        [ ! -x "$whole/$path" ] || mode=100755
        blob=$(our_git hash-object -w --stdin <"$whole/$path") &&
            our_git update-index --cacheinfo "$mode" "$blob" "$path" || return
    done < <(find "$whole" -type f -printf '%P\0')
    our_git write-tree
}

# Prints the diff from the tree $1 to the tree $2.
diff_trees() {
    our_git diff-tree -r -p --binary --no-renames "$1" "$2"
}

# The same, with every file in git's binary form.
diff_trees_as_binary() {
    echo '* -diff' >>"$RECORD/info/attributes" && diff_trees "$@"
    local code=$?
    echo '* !diff' >>"$RECORD/info/attributes"
    return "$code"
}
