# A cluster on AWS for Ray's launcher. Read docs/clusters.md, fill in every CHANGE-ME, then:
#
#   make wheel && ray get-auth-token --generate
#   hf auth login    # or, with no gated model: touch ~/.cache/huggingface/token
#   ray up cluster.yaml
#   ray attach cluster.yaml -p 8265 -p 5000    # the only way in: an SSH tunnel
cluster_name: deconfound
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  # Without this the launcher opens SSH to the world. With it you need a route into the VPC.
  use_internal_ips: true
  # By default a node is only stopped, and its disk is billed even after `ray down`.
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No CPUs are offered to Ray, so the head is left to the job's driver and to MLflow.
    resources: {CPU: 0}
    node_config:
      InstanceType: m6i.2xlarge
      <<: &machine
        ImageId: ami-CHANGE-ME  # Ubuntu 24.04 with NVIDIA's driver 580 or newer
        SubnetIds: [subnet-CHANGE-ME]  # private, with a NAT gateway
        # Allow traffic from the group itself, and SSH from your own network. Nothing else.
        SecurityGroupIds: [sg-CHANGE-ME]
        # May read and write the bucket, launch instances and pass on this role.
        IamInstanceProfile: {Name: CHANGE-ME}
      # This one disk outlives `ray down`, since it holds MLflow's database.
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 100, VolumeType: gp3, DeleteOnTermination: false}}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6e.2xlarge
      <<: *machine
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300, VolumeType: gp3, DeleteOnTermination: true}}

file_mounts:
  ~/dist: ./dist
  # Tokens travel as files, since commands and variables are printed in Ray's logs.
  ~/.ray/auth_token: ~/.ray/auth_token
  ~/.cache/huggingface/token: ~/.cache/huggingface/token

setup_commands:
  - sudo apt-get update -q && sudo apt-get install -qy python3-venv default-jre-headless
  # Ubuntu 24.04 has Python 3.12, so uv fetches the 3.14 that deconfound needs.
  - python3 -m venv ~/uv && ~/uv/bin/pip install -q uv
  # `make wheel` lists the versions, so a worker that starts days later gets the head's.
  - ~/uv/bin/uv venv --python "$(cat ~/dist/python-version)" --seed --allow-existing ~/venv
  - ~/venv/bin/pip install -q --constraint ~/dist/constraints.txt ~/dist/deconfound-*.whl boto3
  - |
    cat > ~/.deconfound.env <<'END'
    export PATH=$HOME/venv/bin:$PATH
    export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 AWS_REGION=us-west-2
    export DECONFOUND_WORKSPACE=s3://CHANGE-ME/workspace
    export DECONFOUND_MLFLOW_URL=http://localhost:5000
    export MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false
    END
  - grep -q deconfound.env ~/.bashrc || echo '. ~/.deconfound.env' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  - >-
    . ~/.deconfound.env;
    curl -sf http://127.0.0.1:5000/health ||
    (nohup mlflow server --host 127.0.0.1 --port 5000 --workers 2
    --allowed-hosts "localhost:*,127.0.0.1:*"
    --backend-store-uri sqlite:///$HOME/mlflow.db
    --artifacts-destination $DECONFOUND_WORKSPACE/artifacts > ~/mlflow.log 2>&1 &)
  - >-
    . ~/.deconfound.env; export MLFLOW_TRACKING_URI=http://127.0.0.1:5000;
    ulimit -n 65536;
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - >-
    . ~/.deconfound.env; ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379
