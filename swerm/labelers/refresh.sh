# shellcheck shell=bash
# Sets file times so that make, cargo and their like build again all that the patches touch.

# An image that was built on a clock ahead of ours would make its old binaries look fresh.
touch "$SWERM_IO/now"
find . \( -name .git -o -name node_modules \) -prune -o -type f -newer "$SWERM_IO/now" \
    -exec touch -t 200101010000 {} + 2>/dev/null

swerm_rebuild_all=
while IFS= read -r -d '' swerm_path; do
    if [ -x "./$swerm_path" ] && ! grep -qI . "./$swerm_path"; then
        # A program that the patch brings must not pass for the build's own.
        touch -c -h -t 200101010000 "./$swerm_path"
    else
        touch -c -h "./$swerm_path"
    fi
    case /$swerm_path in
    *.h | *.hh | *.hpp | *.inc | *.mk | */Makefile) swerm_rebuild_all=yes ;;
    esac
done < <(cat "$SWERM_IO"/{bug,tests,gold-settings,patch}/paths 2>/dev/null)

# A Makefile that is written by hand seldom knows which objects depend on a header, or on itself.
if [ -n "$swerm_rebuild_all" ] && [ ! -e CMakeLists.txt ]; then
    git ls-files -z -- '*.c' '*.cc' '*.cpp' '*.cxx' | xargs -0 -r touch -c --
fi
