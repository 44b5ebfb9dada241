#!/usr/bin/env bash
# Installs bubblewrap, and the Keryx of this checkout into FOLDER/venv with the versions of uv.lock.
# It adds nothing to the PATH, so the project's checks keep their own Python.
set -euo pipefail
folder=${1:?usage: install.sh FOLDER}
cd "$(dirname "$0")/../.." # away from the pull request, whose files could configure Python or uv

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

packages=()
command -v bwrap >/dev/null || packages+=(bubblewrap)
command -v uv >/dev/null || python3 -I -c 'import ensurepip' 2>/dev/null || packages+=(python3-venv)
if ((${#packages[@]})) && command -v apt-get >/dev/null; then
  as_root apt-get update -qq || true # one broken source need not stop the install
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}" >/dev/null ||
    echo "keryx: could not install ${packages[*]}" >&2
fi

# Ubuntu 24.04 denies bubblewrap its namespaces. Only a machine that ends with the job is changed.
rule=/proc/sys/kernel/apparmor_restrict_unprivileged_userns
if [ "${RUNNER_ENVIRONMENT:-}" = github-hosted ] && grep -qsx 1 "$rule"; then
  as_root tee "$rule" <<<0 >/dev/null || echo "keryx: could not allow user namespaces" >&2
fi

if ! uv=$(command -v uv); then
  python3 -I -m venv "$folder/uv"
  "$folder/uv/bin/pip" install --quiet --disable-pip-version-check uv
  uv=$folder/uv/bin/uv
fi
# The job's UV_PYTHON is for the project, and may be older than Keryx can use.
UV_PROJECT_ENVIRONMENT=$folder/venv env -u UV_PYTHON -u UV_LOCKED -u VIRTUAL_ENV \
  "$uv" sync --quiet --frozen --no-default-groups --no-editable --reinstall-package keryx
