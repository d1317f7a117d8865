#!/usr/bin/env bash
# Makes sure that a container engine answers: `engine.sh start PYTHON`, `engine.sh stop`.
# An engine that already answers is used. Otherwise root on Debian or Ubuntu gets a private one,
# with no bridge and no firewall rules, on a socket that codeact looks for by itself.
set -euo pipefail

run_dir=/run/codeact
data_dir=/var/lib/codeact/docker
PATH=$PATH:/usr/sbin:/sbin

say() { printf 'codeact: %s\n' "$*" >&2; }

# A pid file outlives a killed engine, and its number may belong to another process by now.
owned_pid() {
  local pid
  pid=$(cat "$1" 2>/dev/null) || return 1
  grep -qaF "$run_dir/" "/proc/$pid/cmdline" 2>/dev/null && echo "$pid"
}

stop() {
  local file pid
  for file in "$run_dir/docker.pid" "$run_dir/exec/containerd/containerd.pid"; do
    pid=$(owned_pid "$file") || continue
    kill "$pid"
    for _ in $(seq 150); do owned_pid "$file" >/dev/null || break; sleep 0.2; done
  done
}

install_missing() {
  local packages=()
  command -v dockerd >/dev/null || packages+=(docker.io)
  command -v mmdebstrap >/dev/null || packages+=(mmdebstrap debian-archive-keyring)
  [ ${#packages[@]} -gt 0 ] || return 0
  say "installing ${packages[*]}"
  apt-get update -qq
  # The mask keeps the package from starting the system's engine, which would add firewall rules.
  systemctl mask --runtime docker.service docker.socket >/dev/null 2>&1 || true
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${packages[@]}" >/dev/null
  systemctl disable docker.service docker.socket >/dev/null 2>&1 || true
  systemctl unmask --runtime docker.service docker.socket >/dev/null 2>&1 || true
}

start() {
  local python=$1 problem
  answers() { "$python" -m codeact_harness.executors.container.engine 2>&1; }
  problem=$(answers) && return 0
  if [ -n "${DOCKER_HOST:-}${DOCKER_CONTEXT:-}" ] || [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    say "$problem"
    return 1
  fi

  say "no container engine answers; starting a private one at $run_dir/docker.sock ('make engine-stop' ends it)"
  mkdir -p "$run_dir" "$data_dir"
  exec 9>"$run_dir/lock"
  flock 9
  answers >/dev/null && return 0
  install_missing
  stop
  rm -f "$run_dir"/docker.{pid,sock} "$run_dir"/exec/containerd/containerd.{pid,sock,sock.ttrpc}
  echo '{}' >"$run_dir/daemon.json"
  setsid dockerd --config-file "$run_dir/daemon.json" \
    --bridge=none --iptables=false --ip-forward=false --ip-masq=false \
    --data-root "$data_dir" --exec-root "$run_dir/exec" --pidfile "$run_dir/docker.pid" \
    -H "unix://$run_dir/docker.sock" </dev/null >"$run_dir/docker.log" 2>&1 9>&- &
  local engine=$!
  for _ in $(seq 60); do
    [ -S "$run_dir/docker.sock" ] && answers >/dev/null && return 0
    kill -0 "$engine" 2>/dev/null || break
    sleep 0.5
  done
  say "the private engine did not start. The end of $run_dir/docker.log:"
  tail -n 15 "$run_dir/docker.log" >&2
  return 1
}

case ${1:-} in
  start) start "${2:-python3}" ;;
  stop) stop ;;
  *) say "usage: engine.sh start PYTHON | stop"; exit 2 ;;
esac
