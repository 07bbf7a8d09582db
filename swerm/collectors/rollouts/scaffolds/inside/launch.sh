#!/bin/sh
# Starts the environment's program of this file's name, with the environment's own C library.
root=${0%/*/*}
program=${0##*/}

# The pattern matches one folder, which is named for the processor.
for sysroot in "$root"/*-conda-linux-gnu/sysroot; do :; done
for loader in "$sysroot"/lib64/ld-linux-*; do :; done

if [ "$program" = tmux ]; then
    # tmux needs a UTF-8 locale and descriptions of terminals, which an image may lack.
    export LOCPATH="$sysroot/usr/lib/locale" TERMINFO="$root/share/terminfo"
    set -- -u -f "$root/tmux.conf" "$@"
fi

# Unlike LD_LIBRARY_PATH, this option does not reach the commands that the program starts.
exec "$loader" --library-path "$sysroot/lib64:$root/lib" "$root/bin/$program" "$@"
