image:
  # Required: where you pushed the image that deploy/image/build makes. Sandboxes get their guest
  # from it too.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
  # Those that the image and your nodes have, such as [arm64] or [amd64, arm64]. A sandbox that
  # names no `platform` runs on the first. Default: the controllers prefer amd64 nodes, and
  # sandboxes get their controller's architecture. Set it if your cluster has both kinds of node.
  architectures: []

replicas: 2

# Set one of the two.
tls:
  # A Secret with ca.crt (which signs the clients), tls.crt and tls.key.
  secretName: ""
  certManager:
    # A CA issuer, such as {name: my-ca, kind: ClusterIssuer}. Whoever can get a certificate from it
    # can be any identity, so keep it for Sandgate alone.
    issuerRef: {}
    # Beside the Service's own names.
    dnsNames: []

installationKey:
  # A Secret whose `key` has 32 characters or more. Default: one is generated and kept across
  # upgrades. Name one if you render the chart without a cluster, as Argo CD does.
  secretName: ""

# The policy file, as TOML text. With none, each identity gets hardened sandboxes of its own.
policy: ""

secrets:
  # A Secret with the files of the policy's [secrets.NAME] tables. Each of its keys appears as
  # /etc/sandgate/secrets/KEY.
  secretName: ""

sandboxes:
  # Default: the release's namespace with "-sandboxes" added. Keep nothing else there: the
  # controller may run commands in each of its pods.
  namespace: ""
  createNamespace: true
  # The Pod Security level of a namespace that the chart creates. `restricted` needs a user other
  # than root, from the spec or from template.user.
  podSecurity: baseline
  # What a sandbox may run without, where the cluster does not enforce it. Its state then says so.
  #   pids_limit:   Kubernetes has no process limit for one pod. Set podPidsLimit on the nodes.
  #   network_mode: a plugin that ignores NetworkPolicy lets a sandbox with "no network" reach the
  #                 cluster's. Without this name, such a sandbox is refused.
  # Default: [pids_limit] for a new install. An upgrade keeps the list that the install has.
  acceptUnenforced: null
  # A claim for each sandbox's working directory, which a stop then keeps.
  storage:
    # From `kubectl get storageclass`. With none, a stopped sandbox cannot start again.
    class: ""
    size: 10Gi
  # Sandboxes that are kept running for creates with the same spec. All replicas share them.
  # Each is such as {name: python, size: 8, spec: {image: "python:3.13-slim", mem_limit: 1g}}.
  pools: []
  # [sandboxes.kubernetes.template] of docs/kubernetes.md: node_selector, tolerations, user, ...
  template:
    requests:
      cpu: 100m
      memory: 128Mi

# Merged over the controller's configuration, such as {sandboxes: {retention: 1h}}.
config: {}

service:
  type: ClusterIP
  port: 7464
  annotations: {}

# For the controller's own pods.
resources:
  requests:
    cpu: 100m
    memory: 64Mi
  limits:
    memory: 1Gi
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
