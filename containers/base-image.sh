#!/usr/bin/env bash
# Builds abtrial-base:local, or the tag given, from Debian's packages, for hosts that reach no
# image registry.
set -euo pipefail
if ! command -v mmdebstrap >/dev/null; then
  echo "This needs mmdebstrap: apt-get install mmdebstrap" >&2
  exit 2
fi
archive=$(mktemp --suffix=.tar)
trap 'rm -f "$archive"' EXIT
mmdebstrap --quiet --variant=apt \
  --include=ca-certificates,curl,git,jq,nodejs,procps,python-is-python3,python3,python3-pip,python3-venv \
  --dpkgopt='path-exclude=/usr/share/doc/*' \
  --dpkgopt='path-exclude=/usr/share/locale/*' \
  --dpkgopt='path-exclude=/usr/share/man/*' \
  --dpkgopt='force-unsafe-io' \
  bookworm "$archive"
docker import --change 'ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin' \
  --change 'ENV PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore' \
  "$archive" "${1:-abtrial-base:local}"
