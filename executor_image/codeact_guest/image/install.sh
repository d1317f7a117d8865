#!/bin/sh
# Installs one layer of the image: `install.sh python | tools | locked | system | packages`.
# It runs in a throwaway container. Its folder holds the host's index, proxy and CA settings, and
# is deleted before the container is committed, so they reach no layer and no history.
set -euf
here=$(dirname "$0")
trap 'rm -rf "$here"' EXIT
. "$here/settings.sh"
export DEBIAN_FRONTEND=noninteractive PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore \
  PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_PROGRESS_BAR=off PIP_NO_INPUT=1

apt_install() {
  if ! command -v apt-get >/dev/null; then
    echo "This image has no apt-get, which is needed to install: $*" >&2
    exit 1
  fi
  if [ -s "$here/ca.pem" ]; then
    echo "Acquire::https::CaInfo \"$here/ca.pem\";" >"$here/apt.conf"
    export APT_CONFIG="$here/apt.conf"
  fi
  apt-get update -qq
  # A name must not be taken for a regular expression.
  apt-get install -y -qq --no-install-recommends -o Dpkg::Use-Pty=0 -o APT::Cmd::Pattern-Only=true \
    "$@" >/dev/null
  apt-get clean
  rm -rf /var/lib/apt/lists/*
}

pip_install() {
  if [ -s "$here/ca.pem" ]; then
    cat /etc/ssl/certs/ca-certificates.crt >>"$here/ca.pem" 2>/dev/null || true
    export PIP_CERT="$here/ca.pem"
  fi
  python3 -m pip install --compile -r "$here/requirements.txt" "$@"
}

set_up_tools() {
  localedef -i en_US -f UTF-8 en_US.UTF-8
  git config --system user.name codeact
  git config --system user.email codeact@localhost
  git config --system safe.directory '*' # a mounted checkout is another user's
  git config --system init.defaultBranch main
  git config --system maintenance.auto false # or each commit leaves a process behind
  # matplotlib reads every font. One sans-serif design for each script is enough.
  find /usr/share/fonts -name 'NotoSerif*' -delete
  rm -rf /usr/share/locale /usr/share/man
}

# So that no guest has to list the fonts before its first plot.
list_fonts() {
  MPLCONFIGDIR=/opt/codeact/matplotlib python3 -c 'import matplotlib.font_manager'
}

case $1 in
  python)
    # libnss-myhostname resolves "localhost" in a container whose /etc/hosts is empty.
    python3 -m pip --version >/dev/null 2>&1 ||
      apt_install python3 python3-pip python-is-python3 ca-certificates tzdata libnss-myhostname
    python3 -c 'import sys; sys.version_info >= (3, 11) or sys.exit("This image has Python %d.%d; codeact needs 3.11 or later." % sys.version_info[:2])'
    # Apart from the steps' packages, so that neither can break the other.
    pip_install --target /opt/codeact/supervisor-packages
    ;;
  tools)
    apt_install $(cat "$here/requirements.txt")
    set_up_tools
    ;;
  locked)
    pip_install --no-deps --ignore-installed
    find /usr/local/lib -path '*/tests/*' -name '*.pyc' -delete
    list_fonts
    ;;
  system)
    apt_install $(cat "$here/requirements.txt")
    rm -rf /opt/codeact/matplotlib
    list_fonts 2>/dev/null || true
    ;;
  packages) pip_install ;;
esac
find / -xdev -type f -perm /6000 -exec chmod a-s {} +
