# docs/guides/deploy/helm.md explains these. An empty or null value leaves Deskbox's own default.

# The Dockerfile's gateway image, in a registry that the nodes can reach.
image:
  repository: deskbox-gateway
  tag: ""  # the chart's appVersion
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets in the release's namespace

tokens:
  # A Secret with the keys owner-token, agent-token and metrics-token. Without one, the chart makes them once.
  existingSecret: ""

boxes:
  namespace: ""  # NAMESPACE-NAME-boxes
  createNamespace: true
  podSecurity: baseline  # what the namespace enforces, if the chart creates it
  quota: {}  # the `hard` of a ResourceQuota there
  max: null
  warmPool: {}  # a template, or `plain` for boxes with none, and how many pods wait ready

  image: ""
  kitImage: ""  # the gateway's image
  pullSecrets: []  # names of Secrets in the boxes' namespace

  cpus: null
  memoryMb: null
  cpuRequest: null
  memoryRequestMb: null
  resources: {}  # devices, such as nvidia.com/gpu: 1
  storageClass: ""
  claimMb: null

  runtimeClass: ""
  nodeSelector: {}
  tolerations: []
  scheduleSeconds: null  # raise it if an autoscaler adds nodes

  network: ""  # public, allowlist or none
  allow: []
  # Carry all of a box's TCP, not only what heeds HTTP_PROXY. It needs podSecurity: privileged.
  redirect: false
  # Run boxes although the cluster may not enforce NetworkPolicy. They can then reach whatever a pod can.
  allowOpenNetwork: false

# The gateway's own state: boxes' records, tokens, timelines and snapshots.
persistence:
  size: 20Gi
  storageClass: ""
  existingClaim: ""

service:
  type: ClusterIP
  port: 8080
  annotations: {}

ingress:
  enabled: false
  className: ""
  annotations: {}
  host: ""
  path: ""  # a prefix, such as /lab
  previewDomain: ""  # every name under it leads to the gateway
  https: true
  tlsSecret: ""  # a certificate for the host and for *.previewDomain; otherwise the controller's own

publicUrl: ""  # the ingress's
allowedHosts: []
trustedProxies: []

metrics:
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}

logs:
  level: info
  format: json

env: {}  # any other setting, by its variable
envFrom: []

# The rest is the gateway's pod.
resources:
  requests: {cpu: 100m, memory: 512Mi}
  limits: {memory: 4Gi}
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  # Otherwise each start would open the state's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
