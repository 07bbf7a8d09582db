#!/bin/sh
# Starts a program with the environment's own C and C++ libraries. The name of this file says which program.
root=${0%/*/*}
name=${0##*/}

# The pattern matches one folder, which is named for the processor.
for sysroot in "$root"/*-conda-linux-gnu/sysroot; do :; done
for loader in "$sysroot"/lib64/ld-linux-*; do :; done

case $name in
python)
    set -- "$root/bin/python" "$@"
    ;;
tmux)
    # tmux needs a UTF-8 locale and descriptions of terminals, which an image may lack.
    export LOCPATH="$sysroot/usr/lib/locale" TERMINFO="$root/share/terminfo"
    set -- "$root/bin/tmux" -u -f "$root/tmux.conf" "$@"
    ;;
run) ;; # The first argument is the program.
esac

# Unlike LD_LIBRARY_PATH, this option does not reach the commands that the program starts.
exec "$loader" --library-path "$sysroot/lib64:$root/lib" "$@"
