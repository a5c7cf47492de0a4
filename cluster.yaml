# A Ray cluster on AWS: a CPU head, and GPU workers that start when trials wait for them.
# docs/cluster.md says how to get the two values marked REPLACE, and the two instance profiles.
# This file is checked against Ray's schema and launcher, but has never been run on AWS.
cluster_name: knntune
max_workers: 4
upscaling_speed: 4
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # a stopped node keeps its disk, and its bill

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # no trial runs here
    node_config:
      InstanceType: m7i.xlarge
      IamInstanceProfile: {Name: knntune-head}
      # Ray's own image is an Ubuntu 18.04, too old for torch.
      ImageId: &image ami-REPLACE
      # A group that Ray makes always opens SSH to the world, whatever rules are added to it.
      SecurityGroupIds: &groups [sg-REPLACE]
      MetadataOptions: &metadata {HttpTokens: required}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 150, VolumeType: gp3, Encrypted: true, DeleteOnTermination: true}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1} # change these with the instance type
    node_config:
      InstanceType: g6.2xlarge # one L4, 24 GB
      # InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: knntune-worker}
      ImageId: *image
      SecurityGroupIds: *groups
      MetadataOptions: *metadata
      BlockDeviceMappings: *disk

# Ubuntu 24.04's own Python is too old. A new machine may still be updating itself, and hold apt's locks.
initialization_commands:
  - >-
    for try in $(seq 60); do
    sudo add-apt-repository -y ppa:deadsnakes/ppa && sudo apt-get -qq -y install python3.14-venv && exit;
    sleep 5; done; exit 1

# The autoscaler starts workers through boto3.
head_setup_commands:
  - pip install --quiet --constraint ~/knntune/constraints.txt boto3==1.45.14

# From here on, cluster.yaml and cluster-local.yaml are the same.

auth_mode: token

# Named one by one: the launcher reads all that lies under a mount, and would send your data along.
file_mounts:
  ~/knntune/api: api
  ~/knntune/cli: cli
  ~/knntune/results: results
  ~/knntune/search: search
  ~/knntune/spaces: spaces
  ~/knntune/trainables: trainables
  ~/knntune/.python-version: .python-version
  ~/knntune/README.md: README.md
  ~/knntune/cluster-setup.sh: cluster-setup.sh
  ~/knntune/constraints.txt: constraints.txt
  ~/knntune/pyproject.toml: pyproject.toml
rsync_exclude: [__pycache__]

setup_commands:
  - bash ~/knntune/cluster-setup.sh

# Autoscaler v2 never starts the workers of the local provider.
# With usage statistics off, Ray still reports that they are off, so that report goes nowhere.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -Sn hard;
    RAY_enable_autoscaler_v2=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ulimit -Sn hard; RAY_USAGE_STATS_ENABLED=0 ray start --address=$RAY_HEAD_IP:6379
