# shellcheck shell=bash
# What an Apptainer container needs before its first command.

# The sandbox has only one user, so apt cannot change to its own.
[ ! -d /etc/apt/apt.conf.d ] || echo 'APT::Sandbox::User "root";' >/etc/apt/apt.conf.d/00swerm-one-user
