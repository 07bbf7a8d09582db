# shellcheck shell=bash
# Shell functions that make a task's repository ready for an agent. They follow those of functions.sh.

# Puts the bug in place, and removes the tests that the agent must not see.
set_up_task() {
    git config --global --add safe.directory '*' &&
        git config --global user.name agent &&
        git config --global user.email agent@localhost &&
        apply_patch bug || return
    forget_bytecode bug
    forget_bytecode hidden
    git init -q . || return
    # shellcheck source=/dev/null
    . "$SWERM_IO/hide.sh"
}

# Prints, for each tag from which a project may read its version: its distance in commits, its type and its name.
version_tags() {
    local pattern tag
    {
        git describe --abbrev=0
        for pattern in '*' '*[0-9].[0-9]*' 'v[0-9]*'; do
            git describe --abbrev=0 --tags --match "$pattern"
        done
    } 2>/dev/null | sort -u | while read -r tag; do
        echo "$(git rev-list --count "refs/tags/$tag..HEAD" --) $(git cat-file -t "refs/tags/$tag") $tag"
    done
}

# Adds $1 commits that change nothing to the current branch.
add_empty_commits() {
    local branch number
    branch=$(git symbolic-ref HEAD)
    for ((number = 1; number <= $1; number++)); do
        printf 'commit %s\ncommitter agent <agent@localhost> %(%s)T +0000\ndata 14\nInitial commit\n' "$branch" -1
        [ "$number" -gt 1 ] || echo "from $branch^0"
    done | git fast-import --quiet
}

# Replaces history, which may hold the fix, by commits that all hold the tree as it stands. There is one, unless more
# are needed to keep each version tag at its distance.
replace_history() (
    set -e
    fresh=$SWERM_IO/fresh/.git
    tags=$(version_tags | sort -rn)
    git add -A
    git init -q "$SWERM_IO/fresh"
    commit=$(git commit-tree -m "Initial commit" "$(git write-tree)")
    echo "$commit" | git pack-objects -q --revs --window=0 "$fresh/objects/pack/pack" >/dev/null
    mkdir -p "$fresh/info"
    [ ! -f .git/info/exclude ] || cp .git/info/exclude "$fresh/info/"
    printf '\n%s' __pycache__/ '*.pyc' .pytest_cache/ >>"$fresh/info/exclude"
    [ ! -d .git/modules ] || mv .git/modules "$fresh/"
    rm -rf .git
    mv "$fresh" .git
    git update-ref HEAD "$commit"
    if [ -n "$tags" ]; then
        add_empty_commits "${tags%% *}"
        while read -r distance type name; do
            if [ "$type" = tag ]; then
                git tag -a -m "$name" "$name" "HEAD~$distance"
            else
                git tag "$name" "HEAD~$distance"
            fi
        done <<<"$tags"
    fi
    git reset -q
    rm -rf .git/logs .git/ORIG_HEAD
)

# Sets the task up. Then it prints a NUL, the repository's folder, a NUL, the path of git, a NUL, and a script that
# exports what the set-up did. Before these come a NUL and an archive, in base64, of the files that tests were cut from.
set_up_and_describe() {
    export PAGER=cat GIT_PAGER=cat PIP_PROGRESS_BAR=off TQDM_DISABLE=1
    set +eux # The task's own set-up may have switched these on.
    set_up_task || exit
    printf '\0'
    [ ! -d "$SWERM_IO/whole" ] || tar -C "$SWERM_IO/whole" -cf - . | base64
    rm -rf "${SWERM_IO:?}"/*
    printf '\0%s\0%s\0' "$(pwd -P)" "$(command -v git)"
    unset SWERM_IO
    export -p
}
