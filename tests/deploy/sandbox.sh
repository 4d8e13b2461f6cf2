# Sourced by this folder's checks. They need root, and build/opsmith from scripts/setup.
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
export PATH=$root/build:$PATH
unset "${!OPSMITH_@}" {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
matmul='matmul(f32[32,64], const f32[64,64])'

# Runs the script again with a network of its own, which is only loopback, and with process ids of
# its own, so that all that it starts ends with it. It is then in an empty temporary folder.
isolate() {
  if (($$ != 1)); then
    "$root/scripts/install-packages" iproute2 "$@"
    exec unshare --net --pid --fork --kill-child --mount-proc "$0"
  fi
  ip link set lo up
  # Without a second address, getaddrinfo takes the machine to have no IPv4.
  ip address add 127.0.0.2/8 dev lo
  work=$(mktemp -d)
  cd "$work"
  trap '(($? == 0)) || tail -n 20 ./*.log; rm -rf "$work"' EXIT
}

# Repeats a command until it succeeds, for about two minutes.
eventually() {
  for _ in {1..240}; do "$@" &>/dev/null && return || sleep 0.5; done
  "$@"
}

has_workers() { [[ $(opsmith workers --json | jq length) == "$1" ]]; }
