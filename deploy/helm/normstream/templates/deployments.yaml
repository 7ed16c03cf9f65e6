{{- $metrics := list "--metrics-host" "0.0.0.0" "--metrics-port" "9100" }}
{{- $monitored := dict "root" . "ports" (dict "metrics" 9100) "probe" "metrics" }}

{{- $args := concat (list "worker" "/policy/policy.yaml") $metrics }}
{{ include "normstream.deployment" (merge (dict "part" "worker" "own" .Values.worker "args" $args) $monitored) }}

{{- if .Values.service.enabled }}
---
{{- $args := concat (list "serve" "--host" "0.0.0.0" "--port" "8600") $metrics }}
{{- $ports := dict "http" 8600 "metrics" 9100 }}
{{ include "normstream.deployment" (dict "root" . "part" "service" "own" .Values.service "args" $args "ports" $ports "probe" "metrics") }}
{{- end }}

{{- with .Values.archiver }}{{ if .enabled }}
---
{{- /* A pod's disk is lost with it, so neither the archive nor its anchor may be kept there. */}}
{{- $to := required "set archiver.to to s3://BUCKET/PREFIX, or archiver.enabled to false" .to }}
{{- $anchor := required "set archiver.anchor to s3://BUCKET/PREFIX, apart from the archive" .anchor }}
{{- $args := concat (list "archive" "run" "--to" $to "--anchor" $anchor) $metrics }}
{{- $single := dict "type" "Recreate" }}
{{ include "normstream.deployment" (merge (dict "part" "archiver" "own" (omit . "replicas") "args" $args "strategy" $single) $monitored) }}
{{- end }}{{ end }}

{{- with .Values.console }}{{ if .enabled }}
---
{{- $args := list "console" "--host" "0.0.0.0" "--port" "8700" "--no-links" }}
{{- /* A variable, so that links issued with `kubectl exec` have the address too. */}}
{{- if .url }}{{ $_ := set .env "NORMSTREAM_URL" .url }}{{ end }}
{{ include "normstream.deployment" (dict "root" $ "part" "console" "own" . "args" $args "ports" (dict "http" 8700) "probe" "http") }}
{{- end }}{{ end }}

{{- with .Values.slack }}{{ if .enabled }}
---
{{- $channel := required "set slack.channel to a channel's id" .channel }}
{{- $_ := required "set slack.secret to a Secret with the bot's token and keys" .secret }}
{{- $args := concat (list "slack" "--host" "0.0.0.0" "--port" "8800" "--slack-channel" $channel) $metrics }}
{{- with $.Values.console.url }}{{ $args = concat $args (list "--console-url" .) }}{{ end }}
{{- /* Two bots would post each request twice. */}}
{{- $bot := dict "root" $ "part" "slack" "own" (omit . "replicas") "strategy" (dict "type" "Recreate") }}
{{ include "normstream.deployment" (merge $bot (dict "args" $args "ports" (dict "http" 8800 "metrics" 9100) "probe" "metrics" "keyless" true)) }}
{{- end }}{{ end }}
