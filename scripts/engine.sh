#!/usr/bin/env bash
# Makes sure that a container engine answers: `engine.sh start PYTHON`, `engine.sh stop`.
# An engine that already answers is used. Otherwise root on Debian or Ubuntu gets a private one,
# with no bridge and no firewall rules, on a socket that codeact looks for by itself.
# `engine.sh gvisor`, `podman` and `bubblewrap` set up the others that the suites run on, and
# `engine.sh programs` gives this machine the image's programs and fonts.
# `engine.sh git-lfs`, `postgres`, `chromium` and `nginx` install those.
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
  for file in "$@"; do
    pid=$(owned_pid "$file") || continue
    kill "$pid"
    for _ in $(seq 150); do owned_pid "$file" >/dev/null || break; sleep 0.2; done
  done
}

stop_docker() { stop "$run_dir/docker.pid" "$run_dir/exec/containerd/containerd.pid"; }

# install COMMAND PACKAGE...: installs the packages unless the command is there.
install() {
  command -v "$1" >/dev/null && return 0
  shift
  if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    say "this needs $*; install that, or run this as root on Debian or Ubuntu"
    return 1
  fi
  say "installing $*"
  mkdir -p "$run_dir"
  # `make test` sets up two things at once, and one apt fails if it finds another running.
  flock -o "$run_dir/apt.lock" apt-get update -qq
  DEBIAN_FRONTEND=noninteractive flock -o "$run_dir/apt.lock" \
    apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

install_docker() {
  command -v dockerd >/dev/null && return 0
  # The mask keeps the package from starting the system's engine, which would add firewall rules.
  # Without systemd it would make this folder, by which packages tell that systemd is running.
  if [ -d /run/systemd/system ]; then
    systemctl mask --runtime docker.service docker.socket >/dev/null 2>&1 || true
  fi
  install dockerd docker.io
  systemctl disable docker.service docker.socket >/dev/null 2>&1 || true
  systemctl unmask --runtime docker.service docker.socket >/dev/null 2>&1 || true
}

answers() { "$python" -m codeact_harness.executors.container.engine 2>&1; }

write_config() {
  local runsc
  if runsc=$(command -v runsc); then
    echo "{\"runtimes\": {\"runsc\": {\"path\": \"$runsc\", \"runtimeArgs\": [\"--network=none\"]}}}"
  else
    echo '{}'
  fi >"$run_dir/daemon.json"
}

# await PID NAME: waits for the engine on $run_dir/NAME.sock.
await() {
  for _ in $(seq 60); do
    [ -S "$run_dir/$2.sock" ] && DOCKER_HOST="unix://$run_dir/$2.sock" answers >/dev/null && return 0
    kill -0 "$1" 2>/dev/null || break
    sleep 0.5
  done
  say "the private engine did not start. The end of $run_dir/$2.log:"
  tail -n 15 "$run_dir/$2.log" >&2
  return 1
}

start() {
  local problem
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
  install_docker
  install mmdebstrap mmdebstrap debian-archive-keyring
  install ssh openssh-client
  stop_docker
  rm -f "$run_dir"/docker.{pid,sock} "$run_dir"/exec/containerd/containerd.{pid,sock,sock.ttrpc}
  write_config
  setsid dockerd --config-file "$run_dir/daemon.json" \
    --bridge=none --iptables=false --ip-forward=false --ip-masq=false \
    --data-root "$data_dir" --exec-root "$run_dir/exec" --pidfile "$run_dir/docker.pid" \
    -H "unix://$run_dir/docker.sock" </dev/null >"$run_dir/docker.log" 2>&1 9>&- &
  await $! docker
}

# Teaches the private engine about gVisor. Any other engine is its owner's to configure.
add_gvisor() {
  local pid
  pid=$(owned_pid "$run_dir/docker.pid") || return 0
  install runsc runsc
  write_config
  kill -HUP "$pid"
  sleep 1
}

start_podman() {
  DOCKER_HOST="unix://$run_dir/podman.sock" answers >/dev/null && return 0
  install podman podman runc
  install mmdebstrap mmdebstrap debian-archive-keyring
  mkdir -p "$run_dir"
  rm -f "$run_dir/podman.sock"
  # Podman's own defaults are more than a restricted root may grant.
  printf '[containers]\ndefault_ulimits = ["nofile=1024:1024", "nproc=4096:4096"]\n' >"$run_dir/podman.conf"
  # Its monitor leaves a file named oom in the working folder.
  env -C "$run_dir" CONTAINERS_CONF="$run_dir/podman.conf" setsid podman \
    --root /var/lib/codeact/podman --runroot "$run_dir/podman" \
    --cgroup-manager cgroupfs --runtime runc --events-backend none \
    system service --time 0 "unix://$run_dir/podman.sock" </dev/null >"$run_dir/podman.log" 2>&1 &
  echo $! >"$run_dir/podman.pid"
  await $! podman
}

add_programs() {
  local names
  mapfile -t names <"$(dirname "$0")/../executor_image/codeact_guest/image/data.debian"
  dpkg -s "${names[@]}" >/dev/null 2>&1 || install "the image's programs" "${names[@]}"
}

# The tests start a server of their own. With this setting, Debian's package starts none.
add_postgres() {
  command -v initdb >/dev/null || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null && return 0
  install pg_createcluster postgresql-common
  mkdir -p /etc/postgresql-common/createcluster.d
  echo 'create_main_cluster = false' >/etc/postgresql-common/createcluster.d/codeact.conf
  install initdb postgresql
}

# The tests start their own. The mask keeps the package from starting one on port 80.
add_nginx() {
  command -v nginx >/dev/null && return 0
  if [ -d /run/systemd/system ]; then
    systemctl mask --runtime nginx.service >/dev/null 2>&1 || true
  fi
  install nginx nginx
  systemctl disable nginx.service >/dev/null 2>&1 || true
  systemctl unmask --runtime nginx.service >/dev/null 2>&1 || true
}

python=${2:-python3}
case ${1:-} in
  start) start ;;
  gvisor) add_gvisor ;;
  podman) start_podman ;;
  bubblewrap) install bwrap bubblewrap libseccomp2 ;;
  git-lfs) install git-lfs git-lfs ;;
  postgres) add_postgres ;;
  chromium) install chromium chromium ;;
  nginx) add_nginx ;;
  compilers) install g++ g++ && install node nodejs ;;
  java) install javac default-jdk-headless ;;
  programs) add_programs ;;
  stop) stop "$run_dir/podman.pid" && stop_docker ;;
  *) say "usage: engine.sh start|gvisor|podman PYTHON, or engine.sh bubblewrap|git-lfs|postgres|chromium|nginx|compilers|java|programs|stop"; exit 2 ;;
esac
