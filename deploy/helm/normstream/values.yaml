image:
  repository: ""  # required: where you pushed the image that the Dockerfile builds
  tag: ""  # by default, the chart's appVersion
  pullSecrets: []

kafka:
  brokers: ""  # required: HOST:PORT, with commas between several
  prefix: normstream

# Required: the name of a Secret that holds NORMSTREAM_KEY. Every entry in it becomes an environment
# variable of every pod but the Slack bot's, so Kafka's password belongs there too.
secret: ""

# Required: the policy's text, as in `--set-file policy=policy.yaml`.
policy: ""
# The files that it includes or reads, by name.
policyFiles: {}

# For every pod: plain environment variables, and volumes such as Kafka's certificates.
env: {}
volumes: []
volumeMounts: []
serviceAccountName: ""
nodeSelector: {}
tolerations: []

# Each part below also takes `env`, and `secret`, a Secret that only its own pods may read.
worker:
  replicas: 2
  env: {}
  secret: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}
    # Idle state goes to a file in /tmp once it fills a quarter of the memory.
    limits: {memory: 2Gi, ephemeral-storage: 20Gi}

service:
  enabled: true
  replicas: 2
  env: {}
  secret: ""
  resources:
    requests: {cpu: 250m, memory: 192Mi}
    limits: {memory: 1Gi, ephemeral-storage: 1Gi}

archiver:
  enabled: true
  to: ""  # required while enabled: s3://BUCKET/PREFIX
  anchor: ""  # the same, in a bucket with other owners
  env: {}
  secret: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi, ephemeral-storage: 2Gi}

console:
  enabled: true
  url: ""  # the address that people open; without it, use `kubectl port-forward`
  replicas: 1
  # For sign-in, give NORMSTREAM_OIDC_ISSUER and the rest here; see docs/sign-in.md.
  env: {}
  secret: ""  # with NORMSTREAM_OIDC_CLIENT_SECRET
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi, ephemeral-storage: 1Gi}

slack:
  enabled: false
  channel: ""  # required while enabled: its id, like C012AB3CD
  # Required too: a Secret with SLACK_BOT_TOKEN, SLACK_SIGNING_SECRET, NORMSTREAM_SLACK_KEY and any
  # password for Kafka. The bot does not get the Secret that holds the main key.
  secret: ""
  env: {}
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 1Gi, ephemeral-storage: 1Gi}

monitoring:
  # A PodMonitor and the alert rules. They need the Prometheus Operator.
  prometheusOperator: false
  labels: {}  # by which your Prometheus selects them
  # A ConfigMap that Grafana's dashboard sidecar picks up.
  dashboard: false
