# A Ray cluster on machines that you already have. docs/cluster.md takes it from `ray up` to `ray down`.
# Put in your addresses, user and key.
cluster_name: knntune

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: ubuntu
  # The head gets a copy, to reach the workers, so make a key that opens these machines only.
  ssh_private_key: ~/.ssh/knntune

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
