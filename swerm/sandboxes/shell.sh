# shellcheck shell=bash
# The first lines that a container's first process reads.

# Programs in containers write logs to the first process's output, so our stream moves to a descriptor of its own.
exec 9>&1 >/dev/null 2>&1
# The image's start-up files may have set options that would end this shell, or add to what it prints.
set +euxv
# A program that is put on the PATH later must not take the place of these.
hash head tar cat mkdir
# A container with its network disabled has a loopback device, but no name for it.
[ -s /etc/hosts ] || printf '127.0.0.1 localhost %s\n::1 localhost\n' "$HOSTNAME" >/etc/hosts
