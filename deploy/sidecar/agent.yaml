# A Deep Agent with the controller beside it. Replace the two images that end in ":local", and
# apply this to a namespace of its own: the controller may run commands in each pod there.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sandgate
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sandgate
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [create, get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create, get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [create, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sandgate
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sandgate
subjects:
  - kind: ServiceAccount
    name: sandgate
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sandgate
data:
  controller.toml: |
    listen = "127.0.0.1:7464"

    # With no policy, this identity gets hardened sandboxes and nothing more.
    [[client_folders]]
    identity = "agent"
    dir = "/run/sandgate"
    readable_by = "group"

    # The kubelet's probes come from outside the pod.
    [monitoring]
    listen = "0.0.0.0:7465"

    # Half of the container's limit, which leaves room to decode the largest request.
    [limits]
    memory = "192m"

    # The state volume is in memory, and counts against the controller's limit.
    [history]
    max_size = "16m"

    [sandboxes]
    runtime = "kubernetes"

    [sandboxes.kubernetes]
    guest_image = "sandgate:local"
    # Where the network plugin ignores NetworkPolicy, a sandbox with "no network" is refused. Add
    # "network_mode" to run it anyway: it can then reach the cluster's network.
    accept_unenforced = ["pids_limit"]

    [sandboxes.kubernetes.template]
    user = "1000:1000"
---
apiVersion: batch/v1
kind: Job
metadata:
  name: agent
spec:
  backoffLimit: 0
  # Removes the finished pod, and with it any sandbox that the agent left.
  ttlSecondsAfterFinished: 300
  template:
    metadata:
      # The sandboxes go with this pod, so an autoscaler must not evict it.
      annotations:
        karpenter.sh/do-not-disrupt: "true"
        cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
    spec:
      # If the cluster has nodes that your two images are not built for, add their architecture, as
      # in `kubernetes.io/arch: amd64`. The sandboxes get the architecture of this pod.
      nodeSelector:
        kubernetes.io/os: linux
      restartPolicy: Never
      serviceAccountName: sandgate
      # Only the controller mounts the token, below.
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      initContainers:
        - name: sandgate
          image: sandgate:local
          restartPolicy: Always
          args: [serve, --config, /etc/sandgate/controller.toml]
          env:
            - name: SANDGATE_INSTALLATION_ID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            - name: SANDGATE_OWNER_POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
          # The agent starts once this passes, and by then its certificate is written.
          startupProbe:
            httpGet: {path: /readyz, port: 7465}
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /healthz, port: 7465}
            periodSeconds: 20
            timeoutSeconds: 5
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {memory: 384Mi}
          securityContext:
            runAsUser: 65532
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/sandgate, readOnly: true}
            - {name: state, mountPath: /var/lib/sandgate}
            - {name: forks, mountPath: /var/lib/sandgate/forks}
            - {name: client, mountPath: /run/sandgate}
            - {name: token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
      containers:
        - name: agent
          image: sandgate-agent:local
          command: [python, /app/agent.py]
          env:
            - {name: SANDGATE_CONFIG, value: /run/sandgate/client.toml}
            - {name: SANDBOX_IMAGE, value: "python:3.13-slim"}
            # For a real model, add MODEL, such as "anthropic:MODEL_NAME", and its provider's key.
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: client, mountPath: /run/sandgate, readOnly: true}
      volumes:
        - name: config
          configMap: {name: sandgate}
        # The CA's key, the installation's, and the history.
        - name: state
          emptyDir: {medium: Memory}
        # A fork's files pass through here, and must not count as memory.
        - name: forks
          emptyDir: {}
        - name: client
          emptyDir: {medium: Memory}
        - name: token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap:
                  name: kube-root-ca.crt
                  items: [{key: ca.crt, path: ca.crt}]
              - downwardAPI:
                  items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]
