{{/* Each template here takes a dict with `root`, the chart's context, and `part`, such as "worker". */}}

{{- define "normstream.name" -}}
{{ .root.Release.Name | trunc 50 | trimSuffix "-" }}-{{ .part }}
{{- end }}

{{- define "normstream.labels" -}}
app.kubernetes.io/name: normstream
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "normstream.metadata" -}}
name: {{ include "normstream.name" . }}
labels:
  {{- include "normstream.labels" . | nindent 2 }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* A pod's spec. It also takes `own`, the part's values, `args`, and optionally `ports`, `probe` and `keyless`. */}}
{{- define "normstream.pod" -}}
{{- $values := .root.Values -}}
# Kubernetes would otherwise set variables such as NORMSTREAM_PORT, which the commands read.
enableServiceLinks: false
automountServiceAccountToken: false
# A worker takes up to 30 seconds to write its last checkpoints.
terminationGracePeriodSeconds: 45
{{- with $values.serviceAccountName }}
serviceAccountName: {{ . | quote }}
{{- end }}
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
nodeSelector: {{ toJson $values.nodeSelector }}
tolerations: {{ toJson $values.tolerations }}
securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
topologySpreadConstraints:
  - maxSkew: 1
    topologyKey: kubernetes.io/hostname
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "normstream.labels" . | nindent 8 }}
containers:
  - name: {{ .part }}
    {{- $image := required "set image.repository to where you pushed the image" $values.image.repository }}
    image: {{ printf "%s:%s" $image (toString (default .root.Chart.AppVersion $values.image.tag)) | quote }}
    args: {{ toJson .args }}
    envFrom:
      {{- if not .keyless }}
      - secretRef: {name: {{ required "set secret to a Secret that holds NORMSTREAM_KEY" $values.secret | quote }}}
      {{- end }}
      {{- with .own.secret }}
      - secretRef: {name: {{ . | quote }}}
      {{- end }}
    env:
      {{- $brokers := required "set kafka.brokers to HOST:PORT" $values.kafka.brokers }}
      {{- $env := dict "NORMSTREAM_KAFKA" $brokers "NORMSTREAM_PREFIX" $values.kafka.prefix }}
      {{- range $name, $value := mergeOverwrite $env $values.env .own.env }}
      - {name: {{ $name | quote }}, value: {{ (kindIs "string" $value | ternary $value (toJson $value)) | quote }}}
      {{- end }}
    ports:
      {{- range $name, $number := .ports }}
      - {name: {{ $name }}, containerPort: {{ $number }}}
      {{- end }}
    {{- with .probe }}
    startupProbe: {httpGet: {path: /healthz, port: {{ . }}}, periodSeconds: 2, failureThreshold: 60}
    livenessProbe: {httpGet: {path: /healthz, port: {{ . }}}, periodSeconds: 15, timeoutSeconds: 5}
    readinessProbe: {httpGet: {path: /readyz, port: {{ . }}}, periodSeconds: 5, timeoutSeconds: 3}
    {{- end }}
    resources: {{ toJson .own.resources }}
    securityContext:
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      capabilities: {drop: [ALL]}
    volumeMounts:
      - {name: policy, mountPath: /policy, readOnly: true}
      - {name: tmp, mountPath: /tmp}
      - {name: home, mountPath: /home/normstream}
      {{- with $values.volumeMounts }}{{ toYaml . | nindent 6 }}{{ end }}
volumes:
  - {name: policy, configMap: {name: {{ include "normstream.name" (dict "root" .root "part" "policy") }}}}
  - {name: tmp, emptyDir: {}}
  - {name: home, emptyDir: {}}
  {{- with $values.volumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* A Deployment, with a Service if it has the port `http`. It takes what a pod does. */}}
{{- define "normstream.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "normstream.metadata" . | nindent 2 }}
spec:
  replicas: {{ hasKey .own "replicas" | ternary .own.replicas 1 }}
  strategy: {{ toJson (.strategy | default (dict "rollingUpdate" (dict "maxUnavailable" 0))) }}
  selector:
    matchLabels: {{- include "normstream.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "normstream.labels" . | nindent 8 }}
    spec: {{- include "normstream.pod" . | nindent 6 }}
{{- if gt (int .own.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "normstream.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "normstream.labels" . | nindent 6 }}
{{- end }}
{{- if .ports.http }}
---
apiVersion: v1
kind: Service
metadata: {{- include "normstream.metadata" . | nindent 2 }}
spec:
  selector: {{- include "normstream.labels" . | nindent 4 }}
  ports: [{name: http, port: {{ .ports.http }}, targetPort: http}]
{{- end }}
{{- end }}
