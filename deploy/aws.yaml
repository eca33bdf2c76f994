# A Ray cluster on AWS: one on-demand head, and spot workers that come and go with the work.
# Replace each word in capitals. See docs/cluster.md.
cluster_name: manymaps
auth_mode: token # `ray up` ships this machine's ~/.ray/auth_token to the nodes
max_workers: 20
idle_timeout_minutes: 3

provider:
  type: aws
  region: REGION
  use_internal_ips: true # run `ray up` inside the VPC, or over a VPN
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # it schedules and commits
    node_config:
      InstanceType: m7i.xlarge
      <<: &machine
        ImageId: UBUNTU_24_04_AMI
        SubnetIds: [PRIVATE_SUBNET]
        # Your own group, since the one that Ray would make opens SSH to every address. It must
        # admit all traffic from itself, and SSH from your machine.
        SecurityGroupIds: [SECURITY_GROUP]
        MetadataOptions: { HttpTokens: required }
        BlockDeviceMappings:
          - DeviceName: /dev/sda1
            Ebs: { VolumeSize: 40, VolumeType: gp3, Encrypted: true }
      # May read and write OUT, launch instances, and pass the workers' role.
      IamInstanceProfile: { Name: HEAD_PROFILE }
  spot:
    resources: { CPU: 16 }
    min_workers: 0
    max_workers: 20
    node_config:
      InstanceType: c7i.4xlarge
      <<: *machine
      InstanceMarketOptions: { MarketType: spot }
      IamInstanceProfile: { Name: WORKER_PROFILE } # may read and write OUT

# First, from the repository's root:  pip wheel --no-deps --wheel-dir dist .
file_mounts:
  ~/manymaps/dist: dist
  ~/manymaps/constraints.txt: constraints.txt
cluster_synced_files: []

setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=300 update
  - sudo apt-get -o DPkg::Lock::Timeout=300 install --yes python3-venv
  - python3 -m venv ~/manymaps/env
  - ~/manymaps/env/bin/pip install -c ~/manymaps/constraints.txt "$(ls ~/manymaps/dist/manymaps-*.whl)[cluster]"
  - >-
    grep -q manymaps/env ~/.bashrc || echo 'export PATH=~/manymaps/env/bin:$PATH
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/' >> ~/.bashrc
head_setup_commands: []
worker_setup_commands: []

# The job server listens on the head's loopback. `ray dashboard` reaches it through SSH.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
