# Backdrop on Linux machines that you already have. Each needs pip for its python3, rsync and
# tmux, and for a GPU an NVIDIA driver of 580 or later. Fill in the values above the first blank
# line, and run `ray up cluster/local.yaml` from the root of the checkout.
provider:
  type: local
  head_ip: FILL_IN
  worker_ips: [FILL_IN]  # as the head reaches them
auth:
  ssh_user: FILL_IN
  ssh_private_key: FILL_IN  # copied to the head, so make one for this cluster, with no passphrase
metadata:
  # The store: a URL, or a directory that every machine mounts at the same path.
  install: &install bash ~/.backdrop/source/cluster/install.sh FILL_IN

# Ray's ports ask for the token but are not encrypted: keep the machines on a private network.
cluster_name: backdrop-local
auth_mode: token

# Not the whole checkout: Ray reads every file of a mount to hash it, excluded or not.
file_mounts:
  ~/.backdrop/source/.python-version: .python-version
  ~/.backdrop/source/README.md: README.md
  ~/.backdrop/source/cluster: cluster
  ~/.backdrop/source/constraints.txt: constraints.txt
  ~/.backdrop/source/platform: platform
  ~/.backdrop/source/pyproject.toml: pyproject.toml
  ~/.backdrop/source/recsys: recsys
  ~/.backdrop/source/search_spaces: search_spaces
rsync_exclude: [__pycache__]

head_setup_commands: [*install]
worker_setup_commands: [*install]

# `ray stop` ends all of this user's Ray processes on a machine, another cluster's too.
head_start_ray_commands:
  - ray stop
  # Ray's newer autoscaler never starts the workers of a local provider.
  - >-
    ulimit -n hard; RAY_enable_autoscaler_v2=0 ray start --head --port=6379
    --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n hard; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
