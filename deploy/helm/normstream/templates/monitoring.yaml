{{- $own := dict "root" . "part" "monitoring" "labels" .Values.monitoring.labels }}
{{- if .Values.monitoring.prometheusOperator }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{- include "normstream.metadata" $own | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: normstream
      app.kubernetes.io/instance: {{ .Release.Name | quote }}
  podMetricsEndpoints: [{port: metrics}]
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "normstream.metadata" $own | nindent 2 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "normstream.metadata" (dict "root" . "part" "dashboard" "labels" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  normstream.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
