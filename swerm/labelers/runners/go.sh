# shellcheck shell=bash

# Prints the names that the Go file $1 declares at its top level, apart from methods and tests.
names_declared_in() {
    sed -nE -e 's/^(func|type|var|const) +(\w+).*/\2/p' -e '/^(type|var|const) \(/,/^\)/s/^\t(\w+).*/\1/p' "./$1" |
        grep -vxE '_|init|Test\w*'
}

# Removes the test file $1, and those of its package that would not compile without it.
remove_test_file() {
    local names folder other
    [ -f "$1" ] || return 0
    names=$(names_declared_in "$1")
    folder=$(dirname "./$1")
    rm -- "$1"
    [ -n "$names" ] || return 0
    for other in "$folder"/*_test.go; do
        if grep -qswF -e "$names" "$other"; then
            remove_test_file "$other"
        fi
    done
}

# Removes the files that define a function whose name matches the pattern $1.
hide_tests() {
    local path
    while IFS= read -r -d '' path; do
        remove_test_file "$path"
    done < <(git grep -lzE "^func +($1) *\(" -- '*_test.go')
}
