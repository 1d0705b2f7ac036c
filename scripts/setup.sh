#!/bin/sh
# Installs what is missing: system packages, then toolcell with the given extras into .venv.
set -eu
cd "$(dirname "$0")/.."
extras=$1
# Under a root server, tools run as another user, which must be able to read all of this.
umask 022

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

find_python() {
  for python in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      return 0
    fi
  done
  return 1
}

install_system_packages() {
  missing=
  need() {
    package=$1
    shift
    "$@" >/dev/null 2>&1 || missing="$missing $package"
  }
  need bubblewrap command -v bwrap
  need util-linux command -v setpriv
  need libseccomp2 sh -c '/sbin/ldconfig -p | grep libseccomp.so.2'
  need php-cli command -v php
  need php-mbstring php --ri mbstring
  need php-curl php --ri curl
  need php-xml php --ri simplexml
  need php-sqlite3 php --ri pdo_sqlite
  need php-pgsql php --ri pdo_pgsql
  need fonts-wqy-microhei test -e /usr/share/fonts/truetype/wqy
  need ruby command -v ruby
  need jq command -v jq
  need curl command -v curl
  need tzdata test -e /usr/share/zoneinfo/UTC
  need ca-certificates test -d /etc/ssl/certs
  [ -x .venv/bin/python ] || need python3-venv find_python
  case $extras in *dev*)
    need composer command -v composer
    need unzip command -v unzip
    need gcc command -v cc
    need libc6-dev test -e /usr/include/stdio.h
    need ruby-dev ruby -e 'exit File.exist?(RbConfig::CONFIG["rubyhdrdir"] + "/ruby.h")'
  esac
  # Installing an engine starts a service, so elsewhere the tests that need these skip.
  if [ -n "${CI:-}" ]; then
    need chromium command -v chromium
    need docker.io command -v dockerd
    need default-jdk-headless command -v javac
    need g++ command -v g++
    need haproxy test -x /usr/sbin/haproxy
    need iproute2 command -v ip
    need lua5.4 command -v lua5.4
    need mmdebstrap command -v mmdebstrap
    need nodejs command -v node
    need npm command -v npm
    need systemd command -v systemd-analyze
    need tcl command -v tclsh
    need postgresql sh -c 'ls /usr/lib/postgresql/*/bin/initdb'
    need pgbouncer test -x /usr/sbin/pgbouncer
    need runsc command -v runsc
    need redis-server command -v redis-server
  fi
  [ -n "$missing" ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "There is no apt-get here. Install your system's equivalents of:$missing" >&2
    return 0
  fi
  if [ "$(id -u)" != 0 ] && ! command -v sudo >/dev/null; then
    echo "There is no sudo here. As root, run: apt-get install$missing" >&2
    exit 1
  fi
  echo "Installing system packages with apt-get:$missing"
  as_root apt-get update -qq
  # shellcheck disable=SC2086
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
}

# Ubuntu 24.04 and later let only programs with a profile make user namespaces.
offer_apparmor_profile() {
  [ "$(cat /proc/sys/kernel/apparmor_restrict_unprivileged_userns 2>/dev/null)" = 1 ] || return 0
  bwrap --unshare-all --ro-bind / / true 2>/dev/null && return 0
  if [ -e /etc/apparmor.d/bwrap-userns-restrict ]; then
    # Ubuntu 25.04 and later have this, and two profiles for one program conflict.
    echo "bubblewrap cannot make user namespaces here, although Ubuntu has a profile for it."
    echo "See \"Ubuntu\" in docs/guides/hosts.md."
    return 0
  fi
  echo "AppArmor keeps bubblewrap from making user namespaces here. The profile in"
  echo "scripts/apparmor-bwrap allows that, for every user of this machine."
  [ -t 0 ] || return 0
  printf "Install it in /etc/apparmor.d? [y/N] "
  read -r answer
  [ "$answer" = y ] || return 0
  as_root install -m 644 scripts/apparmor-bwrap /etc/apparmor.d/toolcell-bwrap
  as_root apparmor_parser -r /etc/apparmor.d/toolcell-bwrap
}

install_python_packages() {
  versions=$(cat pyproject.toml constraints.txt | cksum | cut -d' ' -f1)
  stamp=".venv/installed-$extras-$versions"
  # The development install includes the demo's.
  if [ -e "$stamp" ] || [ -e ".venv/installed-server,data,dev-$versions" ]; then return 0; fi
  if [ ! -x .venv/bin/python ]; then
    find_python || { echo "toolcell needs Python 3.11 or later. Name one with PYTHON=..." >&2; exit 1; }
    "$python" -m venv .venv
  fi
  echo "Installing toolcell[$extras] into .venv, which takes a few minutes"
  .venv/bin/python -m pip install --quiet --no-compile --constraint constraints.txt --editable ".[$extras]"
  # pip would compile on one core. Some packages ship files that are not valid Python.
  .venv/bin/python -W ignore -m compileall -qq -j 0 .venv/lib || true
  touch "$stamp"
}

# The tests run these both in toolcell and in Node.js.
install_npm_packages() {
  wanted=tests/differential/package.json
  if ! command -v npm >/dev/null || cmp -s "$wanted" .venv/npm/installed; then return 0; fi
  mkdir -p .venv/npm
  cp "$wanted" .venv/npm
  npm install --prefix .venv/npm --silent --ignore-scripts --no-audit --no-package-lock
  cp "$wanted" .venv/npm/installed
}

install_system_packages
offer_apparmor_profile
install_python_packages
case $extras in *dev*) install_npm_packages ;; esac
# Cells see these read-only, so without this each would compile them again at its start.
.venv/bin/python -m compileall -q executor_server runtimes sdk
