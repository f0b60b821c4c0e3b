#!/usr/bin/env bash
# Usage: install.sh STORE
# Installs the checkout that holds this file into ~/.backdrop, at the versions in constraints.txt.
set -euo pipefail

store=${1-}
if [[ $store == *FILL_IN* || ! $store =~ ^(/|[a-z0-9]+://) ]]; then
  echo "Fill in the store at the top of the cluster file, as a URL or a full path: '$store'" >&2
  exit 2
fi
cd "$(dirname "$0")/.."
root=~/.backdrop

# uv takes this machine's Python if it is the one in .python-version, and otherwise fetches it.
python3 -m pip install --quiet --upgrade --target "$root/uv" --constraint constraints.txt uv
uv=$root/uv/bin/uv
"$uv" venv --quiet --allow-existing --python "$(<.python-version)" "$root/venv"
# The head's autoscaler calls AWS through boto3, and its sweeps may use any tracker or encoder.
"$uv" pip install --quiet --python "$root/venv" --constraint constraints.txt \
  --reinstall-package backdrop '.[aws,encoder,mlflow,tensorboard,wandb]'

# Only these two go on PATH, so that `python` stays the machine's own.
mkdir -p "$root/bin"
ln -sf "$root"/venv/bin/{backdrop,ray} "$root/bin"
cat >"$root/environment" <<END
export PATH=~/.backdrop/bin:\$PATH
export BACKDROP_STORE=${store@Q}
export RAY_AUTH_MODE=token
export RAY_DEFAULT_PYTHON_VERSION_MATCH_LEVEL=minor  # machines' patch releases may differ
END

# Ray reads ~/.bashrc before each command. A tmux server that is already running does not.
line='. ~/.backdrop/environment'
grep -qsxF "$line" ~/.bashrc || printf '\n%s\n' "$line" >>~/.bashrc
tmux setenv -g BACKDROP_STORE "$store" \; setenv -g RAY_AUTH_MODE token 2>/dev/null || true
