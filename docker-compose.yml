# normstream on one machine. Kafka has no authentication here, so ports are on loopback only.
name: normstream

x-normstream: &normstream
  build: .
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka: {condition: service_healthy}

x-key: &key
  NORMSTREAM_KEY: "${NORMSTREAM_KEY:?make one with `normstream keys new` and put it in .env or the environment}"

# The S3 server publishes no port, so these work only between the containers.
x-s3-login: &s3-login
  AWS_ACCESS_KEY_ID: normstream
  AWS_SECRET_ACCESS_KEY: normstream

x-s3-client: &s3-client
  <<: *s3-login
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_DEFAULT_REGION: us-east-1
  AWS_EC2_METADATA_DISABLED: "true"

services:
  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:29092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: INTERNAL://:9092,HOST://:29092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:9092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 15s
      timeout: 15s
      retries: 8
      start_period: 30s

  worker:
    <<: *normstream
    command: [worker, /policy/policy.yaml, --kafka, "kafka:9092"]
    environment: *key
    volumes: ["./examples/policy.yaml:/policy/policy.yaml:ro"]
    stop_grace_period: 30s
    deploy: {replicas: 2}

  service:
    <<: *normstream
    # For a token:
    #   docker compose exec service normstream tokens new --agent support
    command: [serve, --host, 0.0.0.0, --port, "8600", --metrics-port, "9100"]
    environment:
      <<: *key
      NORMSTREAM_KAFKA: kafka:9092
    ports: ["127.0.0.1:8600:8600"]
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:9100/readyz')"]
      interval: 15s
      start_period: 30s

  s3:
    image: chrislusf/seaweedfs:4.09
    restart: unless-stopped
    command:
      - server
      - -s3
      - -dir=/data
      - -ip=127.0.0.1  # its unauthenticated parts stay inside this container
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumePreallocate=false
    environment: *s3-login
    volumes: ["s3:/data"]

  bucket:
    <<: *normstream
    entrypoint: [python, -c]
    command:
      - |
        import boto3, botocore.config
        s3 = boto3.client("s3", config=botocore.config.Config(retries={"max_attempts": 10}))
        if all(bucket["Name"] != "normstream" for bucket in s3.list_buckets()["Buckets"]):
            s3.create_bucket(Bucket="normstream")
    environment: *s3-client
    restart: on-failure
    depends_on: [s3]

  archiver:
    <<: *normstream
    command: [archive, run, --kafka, "kafka:9092", --to, "s3://normstream/archive"]
    environment:
      <<: [*key, *s3-client]
    # Keeps the anchor, apart from the archive. To check one against the other:
    #   docker compose exec archiver normstream audit verify s3://normstream/archive
    volumes: ["anchors:/home/normstream"]
    stop_grace_period: 30s
    depends_on:
      kafka: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  console:
    <<: *normstream
    # Links stay out of the container's log. For yours:
    #   docker compose exec console normstream console --issue-links 30d
    command: [console, --host, 0.0.0.0, --port, "8700", --no-links]
    environment:
      <<: *key
      NORMSTREAM_KAFKA: kafka:9092
      NORMSTREAM_APPROVER: "${NORMSTREAM_APPROVER:-operator}"
      NORMSTREAM_URL: "${NORMSTREAM_URL:-}"
      # With these in .env, people sign in instead; see docs/sign-in.md.
      NORMSTREAM_OIDC_ISSUER:
      NORMSTREAM_OIDC_CLIENT_ID:
      NORMSTREAM_OIDC_CLIENT_SECRET:
      NORMSTREAM_OIDC_NAME_CLAIM:
      NORMSTREAM_OIDC_GROUPS_CLAIM:
      NORMSTREAM_OIDC_SCOPE:
      NORMSTREAM_APPROVER_GROUP:
      NORMSTREAM_VIEWER_GROUP:
      NORMSTREAM_EMAIL_DOMAIN:
      NORMSTREAM_SESSION_LASTS:
    ports: ["127.0.0.1:8700:8700"]

  # Runs with `docker compose --profile slack up`; see docs/slack.md. It gets no main key.
  slack:
    <<: *normstream
    profiles: [slack]
    command: [slack, --host, 0.0.0.0, --port, "8800"]
    environment:
      NORMSTREAM_KAFKA: kafka:9092
      NORMSTREAM_CONSOLE_URL: "${NORMSTREAM_URL:-http://127.0.0.1:8700}"
      NORMSTREAM_SLACK_CHANNEL:
      NORMSTREAM_SLACK_KEY:
      SLACK_BOT_TOKEN:
      SLACK_SIGNING_SECRET:
    ports: ["127.0.0.1:8800:8800"]

volumes:
  anchors:
  kafka:
  s3:
