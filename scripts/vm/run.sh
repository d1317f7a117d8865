#!/usr/bin/env bash
# Tests the built wheel on Debian with systemd, cgroup v2 and an ordinary user: `run.sh WORK PYTHON`.
# The machine is emulated in software, and has no network. WORK keeps its system between runs.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin
here=$(dirname "$(realpath "$0")")
work=$(realpath -m "$1") python=$2
packages=linux-image-cloud-amd64,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,procps
packages+=,docker.io,docker-cli,podman,crun,uidmap,passt,python3-venv,ca-certificates
packages+=,bubblewrap,$(paste -sd, executor_image/codeact_guest/image/data.debian)
engines=${ENGINES:-docker podman bubblewrap}
data=executor_image/codeact_guest/image/data.lock

say() { printf 'codeact: %s\n' "$*" >&2; }

# All that is slow under emulation is done here: the packages, and the dependencies' bytecode.
make_system() {
  local root=$work/root
  say "making the machine's system in $work; this happens once"
  rm -rf --one-file-system "$root" "$work"/system-*
  mmdebstrap --quiet --variant=minbase --include="$packages" trixie "$root"
  chroot "$root" useradd --create-home --groups docker --shell /bin/bash tester
  chroot "$root" python3 -m venv /home/tester/venv
  # bubblewrap's guests have these packages, so add those of the image that are not among them.
  awk -F== 'NR == FNR { has[$1]; print; next } /^[a-z]/ { is_new = !($1 in has) } is_new' \
    requirements-dev.lock $data >"$work/requirements.lock"
  "$python" -m pip install --quiet --no-compile --require-hashes --no-deps \
    -r "$work/requirements.lock" --python-version 3.13 --only-binary :all: \
    --target "$root/home/tester/venv/lib/python3.13/site-packages"
  chroot "$root" python3 -m compileall -qq -j 0 /home/tester /usr/lib/python3.13 || true
  chroot "$root" chown -R tester: /home/tester
  mkdir -p "$root/var/lib/systemd/linger"
  touch "$root/var/lib/systemd/linger/tester"
  echo '127.0.0.1 localhost' >"$root/etc/hosts"
  echo '/dev/vda / ext4 rw,nobarrier 0 0' >"$root/etc/fstab"
  cat >"$root/etc/systemd/system/tests.service" <<'UNIT'
[Unit]
After=docker.service user@1000.service
Wants=docker.service user@1000.service
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
Type=oneshot
ExecStart=tar -xf /dev/vdb -C /home/tester
ExecStart=/home/tester/boot.sh
StandardOutput=file:/dev/ttyS0
[Install]
WantedBy=multi-user.target
UNIT
  chroot "$root" systemctl --quiet enable tests.service
  chroot "$root" systemctl --quiet mask serial-getty@ttyS0.service
  mke2fs -q -F -t ext4 -d "$root" "$work/disk" 8G
  cp "$root"/boot/vmlinuz-* "$work/kernel"
  cp "$root"/boot/initrd.img-* "$work/initrd"
  rm -rf --one-file-system "$root"
  touch "$1"
}

make_payload() {
  "$python" -m build --wheel --no-isolation --outdir "$payload" >/dev/null
  cp -r tests docs pyproject.toml "$here"/{boot,inside}.sh "$payload"
  printf 'engines=%q suites=%q\n' "$engines" "${TESTS:-tests/contract tests/security}" >"$payload/settings"
  [ "$engines" = bubblewrap ] || make_image
}

make_image() {
  # With only what these tests import, since loading a gigabyte there takes many minutes.
  "$python" - >"$payload/image.tar" <<'PYTHON'
import sys
from codeact import Container
from codeact_harness.executors.container.engine import connect
name = Container(variant="slim", packages=["numpy", "joblib"]).tag("localhost/codeact-vm:1")
sys.stdout.buffer.writelines(connect().get_image(name))
PYTHON
}

# With random addresses, the emulator would translate each library anew for each process.
boot() {
  tar -cf "$work/payload.tar" --owner 1000 --group 1000 -C "$payload" .
  timeout --foreground 14400 qemu-system-x86_64 "$@" -cpu Nehalem -smp 2 -m 4096 -nic none \
    -display none -monitor none -serial stdio -no-reboot -kernel "$work/kernel" -initrd "$work/initrd" \
    -append "root=/dev/vda console=ttyS0 quiet loglevel=1 mitigations=off norandmaps panic=1" \
    -drive "file=$work/disk,format=raw,if=virtio,snapshot=on,cache=unsafe" \
    -drive "file=$work/payload.tar,format=raw,if=virtio,readonly=on" </dev/null | tee "$work/log"
  grep -aq '^Done after' "$work/log"
}

[ "$(id -u)" = 0 ] || { say "making the machine needs root, on Debian or Ubuntu"; exit 1; }
if ! command -v qemu-system-x86_64 >/dev/null || ! command -v mmdebstrap >/dev/null; then
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends qemu-system-x86 mmdebstrap e2fsprogs >/dev/null
fi
mkdir -p "$work"
payload=$(mktemp -d)
trap 'rm -rf "$payload" "$work/payload.tar"' EXIT
stamp=$work/system-$({ echo "$packages"; declare -f make_system; cat requirements-dev.lock $data; } | sha256sum | cut -c1-16)
[ -e "$stamp" ] || make_system "$stamp"
make_payload

boot -accel tcg,thread=multi
# Many tests have a deadline that emulation cannot keep. Those of bubblewrap's that failed run again
# on a clock that counts instructions, as if at 1 GHz. That is too slow for all of them.
if late=$(grep -a '^Failed at this speed: ' "$work/log"); then
  mkdir -p "$payload/late/v/cache"
  echo "${late#*: }" >"$payload/late/v/cache/lastfailed"
  rm -f "$payload/image.tar"
  boot -accel tcg -icount shift=0,sleep=off
fi
