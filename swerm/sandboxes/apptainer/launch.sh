# shellcheck shell=bash
# Runs in a sandbox's folder, in new user and mount namespaces. It lays a writable layer over the folders in $1, and
# then starts the rest of its arguments. Apptainer's own overlay lacks `userxattr`, without which an ordinary user's
# sandbox cannot remove a folder of its image.
set -e
mount -t overlay overlay -o "userxattr,lowerdir=$1,upperdir=upper,workdir=work" root
shift
# If the node runs out of memory, the kernel then ends a test, and not swerm.
echo 1000 >/proc/self/oom_score_adj
exec "$@"
