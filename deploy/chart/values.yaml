# docs/kubernetes.md goes through an install. Each empty text below that says "required" must be set.

image:
  repository: "" # Required: where you pushed what deploy/Containerfile builds.
  tag: "" # By default, the chart's appVersion.
  digest: "" # sha256:…, which takes the place of the tag.
  pullPolicy: IfNotPresent
  pullSecrets: []

# The sections of stockade.toml. Each daemon gets its own and the shared ones. These go in ConfigMaps, so
# passwords belong in each `envSecret`.
settings:
  auditd:
    archive: "" # Required: s3://bucket/prefix
  gateway:
    first_operator: "" # Required: the name of the person who installs it.
    databases:
      port: 5432
  hostd:
    driver: firecracker
  snapshotd:
    objects: "" # Required: s3://bucket/prefix

# Certificates of authorities, by file name. Every daemon finds them in /etc/stockade/ca.
authorities: {}

gateway:
  replicas: 2
  filesSecret: stockade-gateway # Its identity, image-signing.key and, without KMS, root.key.
  envSecret: stockade-gateway-env # STOCKADE_GATEWAY_DATABASE_URL, and any credentials for KMS.
  tlsSecret: stockade-gateway-tls # tls.crt and tls.key, for the public API.
  service:
    type: ClusterIP
    annotations: {}
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 500m, memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  # Before Linux 6.7, registry pulls need user namespaces, which the default profile denies.
  seccompProfile: {type: RuntimeDefault}
  volumes: [] # With volumeMounts: for the scanner's advisories, say.
  volumeMounts: []

auditd:
  replicas: 2
  filesSecret: stockade-auditd # Its identity and seal.key.
  envSecret: stockade-auditd-env # STOCKADE_AUDITD_DATABASE_URL, and any credentials for the archive.
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []

hosts:
  # Each host by the name in its certificates, as in
  #   host-1: {node: NODE, filesSecret: stockade-host-1}
  # The Secret holds its identity and image-keys.pem.
  nodes: {}
  nodeSelector: {stockade/host: "true"}
  tolerations:
    - {key: stockade/host, operator: Exists}
  home: /var/lib/stockade # On the node. It holds the guests' disks.
  envSecret: stockade-snapshotd-env # Credentials for S3. Empty if the service account has them.
  serviceAccountAnnotations: {} # snapshotd's and the page server's.
  # For each daemon. There are no limits: the daemons hold guests' memory, and guests die with the page server.
  requests: {cpu: 100m, memory: 256Mi}
  hibernateSeconds: 1500 # The longest that a drain waits for lasting sandboxes.
