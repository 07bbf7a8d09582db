# shellcheck shell=bash

# Prints the Rust file $2 without the tests whose names match the pattern $1. A test is a function with a test
# attribute, or in test code, the call of a macro with the name first. It ends where its indentation comes back.
without_tests() {
    awk -v names="($1)" '
        function indent() { match($0, /^[ \t]*/); return RLENGTH }
        function ends_at(depth) { return indent() == depth && /[;}][ \t\r]*(\/\/.*)?$/ }

        FNR == 1 { in_test_file = FILENAME ~ /\/tests(\/|\.rs$)/ }
        cutting { cutting = !ends_at(test_depth); next }
        /^[ \t]*(#\[.*\][ \t\r]*$|\/\/)/ { above = above $0 "\n"; next }

        in_module && ends_at(module_depth) { in_module = 0 }
        above ~ /cfg\(test\)/ && /mod .*[{][ \t\r]*$/ { in_module = 1; module_depth = indent() }
        {
            is_function = (above $0) ~ /#\[[a-z_:]*test/ && $0 ~ ("fn +" names " *[(<]")
            is_macro = (in_test_file || in_module) && $0 ~ ("^[ \t]*[a-z_0-9]+! *[({] *" names " *[,:]")
            if (is_function || is_macro) {
                test_depth = indent()
                cutting = !ends_at(test_depth)
            } else {
                print above $0
            }
            above = ""
        }
        END { printf "%s", above }
    ' "./$2"
}

# Cuts those tests out of their files, and leaves each file's whole text below $SWERM_IO/whole.
hide_tests() {
    local path
    while IFS= read -r -d '' path; do
        without_tests "$1" "$path" >"$SWERM_IO/cut" || return
        if [ "$(<"$SWERM_IO/cut")" != "$(<"./$path")" ]; then
            mkdir -p "$SWERM_IO/whole" &&
                cp --parents -- "$path" "$SWERM_IO/whole" &&
                cat "$SWERM_IO/cut" >"./$path" || return
        fi
    done < <(git grep -lzwE "$1" -- '*.rs')
}
