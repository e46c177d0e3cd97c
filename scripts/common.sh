# shellcheck shell=bash disable=SC2034
# Shared by the scripts in this directory.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=$root/.tools
venv=$tools/venv
python_venv=$tools/python
cross_rust=$tools/cross-rust
guest_kernel=$tools/vmlinuz

fail() {
    echo "error: $*" >&2
    exit 1
}

step() {
    printf '\n== %(%T)T %s\n' -1 "$*"
}
