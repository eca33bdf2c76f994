# A Ray head, workers, MLflow and an S3 server on one machine. See docs/cluster.md.
# There are no default secrets: the three marked `:?` must be set. Ports open on loopback only.
name: manymaps

x-keys: &keys
  AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:?choose an access key for the S3 server}
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:?choose a secret key for the S3 server}

x-image: &image
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true

x-node: &node
  <<: *image
  shm_size: 2gb
  restart: unless-stopped
  environment: &environment
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    MLFLOW_TRACKING_URI: http://mlflow:5000
    RAY_AUTH_MODE: token
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?choose a token for Ray}

services:
  head:
    <<: *node
    command: ray start --block --head --port=6379 --num-cpus=0 --dashboard-host=0.0.0.0
    ports: ["127.0.0.1:8265:8265"]
    healthcheck:
      test: [CMD, ray, health-check, "--address=127.0.0.1:6379"]
      interval: 10s
      retries: 12
    depends_on:
      bucket: { condition: service_completed_successfully }
      mlflow: { condition: service_started }

  worker:
    <<: *node
    command: ray start --block --address=head:6379 --num-cpus=${WORKER_CPUS:-1}
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      head: { condition: service_healthy }

  mlflow:
    <<: *image
    restart: unless-stopped
    command: >-
      mlflow server --host=0.0.0.0 --port=5000 --workers=1
      --allowed-hosts=mlflow:5000,127.0.0.1:5000,localhost:5000
      --backend-store-uri=sqlite:////data/mlflow.db --artifacts-destination=/data/artifacts
    environment:
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    ports: ["127.0.0.1:5000:5000"]
    volumes: ["mlflow:/data"]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Its other services take no key, so only its S3 gateway listens beyond the container.
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -volume.max=0
      -master.volumeSizeLimitMB=1024 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment: *keys
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/status"]
      interval: 5s
      retries: 24

  bucket:
    <<: *image
    environment: *environment
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "maps" not in [each["Name"] for each in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="maps")
    depends_on:
      s3: { condition: service_healthy }

volumes:
  mlflow:
  s3:
