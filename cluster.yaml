# Backdrop on AWS. Deploy cluster/access.yaml once, fill in these three values, and run
# `ray up cluster.yaml` from this directory.
metadata:
  region: &region us-east-1  # the stack's
  security_group: &security_group FILL_IN  # the stack's output, sg-...
  install: &install bash ~/.backdrop/source/cluster/install.sh s3://FILL_IN/store  # your bucket

cluster_name: backdrop  # the stack's name too: the head may start and end only nodes of that name
auth_mode: token
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: *region
  cache_stopped_nodes: false  # a stopped node's disk is still billed

auth:
  ssh_user: ubuntu

# `resources` overrides what Ray detects, so change it with the instance type.
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it runs the sweep's driver, which no trial should starve
    node_config: &node
      InstanceType: m7i.2xlarge
      ImageId: resolve:ssm:/aws/service/canonical/ubuntu/server/26.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      # Without these two, Ray opens SSH to the world and grants all of EC2 and S3.
      SecurityGroupIds: [*security_group]
      IamInstanceProfile: {Name: backdrop-head}
      MetadataOptions: {HttpTokens: required}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *node
      InstanceType: m7i.4xlarge
      IamInstanceProfile: {Name: backdrop-worker}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *node
      InstanceType: g6.2xlarge
      # torch brings CUDA 13 with it, and needs only the image's driver: 580 or later.
      ImageId: resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-26.04/latest/ami-id
      IamInstanceProfile: {Name: backdrop-worker}
      InstanceMarketOptions: {MarketType: spot}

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

initialization_commands:
  # A new machine is still setting up apt when SSH first answers.
  - >-
    cloud-init status --wait; sudo apt-get update -qq &&
    sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=600
    --no-install-recommends python3-pip tmux
setup_commands: []  # Ray's own would install a nightly Ray
head_setup_commands: [*install]
worker_setup_commands: [*install]

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
  - ~/.backdrop/venv/bin/python ~/.backdrop/source/cluster/publish_node_types.py
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
