# shellcheck shell=bash
# Builds the trusted state and applies the patch to it. harness.py sets the SWERM_ variables, and sources this file.

command -v git >/dev/null || { say broken "the image has no git"; exit; }
apply_patch bug || { say broken "the bug patch does not fit the image"; exit; }
forget_bytecode bug
apply_tests "$SWERM_BASE_COMMIT" || { say broken "the test patch does not fit the image"; exit; }
touch "$SWERM_IO/start"
if [ -s "$SWERM_IO/bytecode.tar" ]; then
    tar -xf "$SWERM_IO/bytecode.tar"
fi

# The file `settings` lists the files that configure both the project and the test runner. The host merges the
# trusted and the patched version of each.
if [ -s "$SWERM_IO/settings" ]; then
    mkdir "$SWERM_IO/trusted"
    archive <"$SWERM_IO/settings" | tar -xf - -C "$SWERM_IO/trusted"
    (cd "$SWERM_IO/trusted" && apply_patch gold-settings >/dev/null)
fi

say candidate
apply_patch patch || { say unfit; exit; }
forget_bytecode patch

while IFS= read -r -d '' swerm_path; do
    head -c 1000000 "$SWERM_IO/trusted/$swerm_path" 2>/dev/null | say_bytes trusted
    head -c 1000000 "./$swerm_path" 2>/dev/null | say_bytes patched
done <"$SWERM_IO/settings"
{ export -p; printf 'cd %q\n' "$PWD"; } >"$SWERM_IO/exports.sh"
say applied
