#!/bin/sh
# Install those of the named Debian packages that are missing, or say what this machine lacks.
set -eu

refuse() {
    echo "stockade: $*" >&2
    exit 1
}

[ "$(uname -sm)" = "Linux x86_64" ] ||
    refuse "the services need Linux on x86-64, and this is $(uname -sm). The SDK alone runs anywhere: pip install ."
[ "$(id -u)" = 0 ] ||
    refuse "root is needed, to install packages and to make network namespaces and cgroups. Run this with sudo."
command -v apt-get >/dev/null ||
    refuse "set-up needs Debian 12 or 13, Ubuntu 24.04, or another system with apt. Elsewhere, install Python 3.11 or later and the equivalents of: $*. Then run: pip install '.[server]' && stockade up"

missing=
for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done
if [ -n "$missing" ]; then
    step=$(dirname "$0")/step.sh
    "$step" "Updating the package lists" apt-get update || echo "stockade: trying with the lists as they are." >&2
    # shellcheck disable=SC2086
    DEBIAN_FRONTEND=noninteractive "$step" "Installing system packages" apt-get install -y --no-install-recommends $missing
fi
/usr/bin/python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
    refuse "Python 3.11 or later is needed, and this system has $(/usr/bin/python3 -V). Debian 12, Debian 13 and Ubuntu 24.04 have it."
