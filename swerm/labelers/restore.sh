# shellcheck shell=bash
# Replaces each file that `settings` lists with the version that the host merged, if the host sent one.

swerm_number=0
while IFS= read -r -d '' swerm_path; do
    if [ -e "$SWERM_IO/merged-$swerm_number" ]; then
        rm -f "./$swerm_path"
        cp "$SWERM_IO/merged-$swerm_number" "./$swerm_path"
    fi
    swerm_number=$((swerm_number + 1))
done <"$SWERM_IO/settings"
