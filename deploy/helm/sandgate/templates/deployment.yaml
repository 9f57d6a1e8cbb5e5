apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "sandgate.name" . }}
  {{- include "sandgate.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate:
      maxUnavailable: 0
  selector:
    matchLabels: {{- include "sandgate.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "sandgate.labels" . | nindent 8 }}
      annotations:
        # Policy and certificates reload by themselves. The rest is read at the start.
        checksum/config: {{ include "sandgate.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "sandgate.name" . }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- include "sandgate.placement" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "sandgate.selector" . | nindent 14 }}
      containers:
        - name: controller
          image: {{ include "sandgate.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [serve, --config, /etc/sandgate/config/controller.toml]
          terminationMessagePolicy: FallbackToLogsOnError
          ports:
            - name: api
              containerPort: 7464
            - name: monitoring
              containerPort: 7465
          startupProbe:
            httpGet: {path: /readyz, port: monitoring}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: monitoring}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: monitoring}
            periodSeconds: 20
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/sandgate/config, readOnly: true}
            - {name: tls, mountPath: /etc/sandgate/tls, readOnly: true}
            - {name: key, mountPath: /etc/sandgate/key, readOnly: true}
            - {name: state, mountPath: /var/lib/sandgate}
            {{- if (.Values.secrets).secretName }}
            - {name: secrets, mountPath: /etc/sandgate/secrets, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "sandgate.name" . }}
        - name: tls
          secret:
            secretName: {{ include "sandgate.tlsSecret" . | quote }}
            defaultMode: 288 # 0440
        - name: key
          secret:
            secretName: {{ include "sandgate.keySecret" . | quote }}
            defaultMode: 288
        - name: state
          emptyDir: {}
        {{- with (.Values.secrets).secretName }}
        - name: secrets
          secret:
            secretName: {{ quote . }}
            defaultMode: 288
        {{- end }}
