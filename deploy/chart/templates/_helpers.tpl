{{/* Each of these takes (list $ NAME), where NAME is a daemon's or a component's. */}}

{{- define "stockade.selector" -}}
app.kubernetes.io/name: stockade
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . | quote }}
{{- end }}

{{- define "stockade.metadata" -}}
name: {{ (first .).Release.Name }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "stockade.selector" . | nindent 2 }}
{{- end }}

{{/* A daemon's stockade.toml: the shared sections and its own, with what the chart's layout decides. */}}
{{- define "stockade.settings" -}}
{{- $root := first . }}{{ $name := last . }}
{{- $fleet := dict "auditd" (printf "%s-auditd.%s.svc:8471" $root.Release.Name $root.Release.Namespace) }}
{{- if has $name (list "auditd" "gateway") }}{{ $_ := set $fleet "identities" "/etc/stockade/files" }}{{ end }}
{{- if eq $name "gateway" }}
  {{- $_ := set $fleet "snapshotd" (printf "%s-snapshotd.%s.svc:8473" $root.Release.Name $root.Release.Namespace) }}
{{- end }}
{{- $fixed := include "stockade.fixedSettings" . | fromYaml }}
{{- $given := pick (deepCopy $root.Values.settings) $name "destinations" "evidence" "telemetry" }}
{{- mergeOverwrite $given (pick $fixed $name) (dict "fleet" $fleet) | toToml }}
{{- end }}

{{- define "stockade.fixedSettings" -}}
auditd:
  seal_key_file: /etc/stockade/files/seal.key
gateway:
  fleet: true
  bind: 0.0.0.0
  port: 8470
  grpc_port: 8469
  tls: {cert: /etc/stockade/tls/tls.crt, key: /etc/stockade/tls/tls.key}
  keys: {root_file: /etc/stockade/private/root.key}
  templates: {signing_key_file: /etc/stockade/files/image-signing.key, build_on_first_use: false}
hostd:
  share_bakes: false
  trusted_keys: /var/lib/stockade/identity/image-keys.pem
snapshotd:
  runs_page_server: false
{{- end }}

{{/* Takes (list PATH GIVEN FIXED), and fails on a setting that would be exposed or overridden. */}}
{{- define "stockade.checkSettings" -}}
{{- $fixed := last . }}
{{- range $key, $value := index . 1 }}
  {{- $path := print (first $) "." $key }}
  {{- if has $key (list "database_url" "secret_access_key") }}
    {{- fail (print $path " is a secret, and settings go in a ConfigMap. Make it a variable in the envSecret.") }}
  {{- else if and (hasKey $fixed $key) (not (and (kindIs "map" $value) (kindIs "map" (get $fixed $key)))) }}
    {{- fail (print $path " is set by the chart. Remove it.") }}
  {{- else if kindIs "map" $value }}
    {{- include "stockade.checkSettings" (list $path $value (get $fixed $key | default dict)) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* A change to a daemon's settings, or to the authorities, rolls its pods. */}}
{{- define "stockade.checksum" -}}
stockade/settings: {{ print (include "stockade.settings" .) (toJson (first .).Values.authorities) | sha256sum | quote }}
{{- end }}

{{- define "stockade.settingsVolumes" -}}
- {name: settings, configMap: {name: {{ (first .).Release.Name }}-{{ last . }}}}
- {name: authorities, configMap: {name: {{ (first .).Release.Name }}-authorities}}
- {name: tmp, emptyDir: {}}
{{- end }}

{{/* The socket opens last in a start. bacf02f6 is the instance name of the home /var/lib/stockade. */}}
{{- define "stockade.started" -}}
startupProbe:
  exec:
    command:
      - python
      - -ISc
      - import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])
      - /run/stockade/bacf02f6/sockets/{{ last . }}.sock
  periodSeconds: 3
  timeoutSeconds: 10
  failureThreshold: 400
{{- end }}

{{/* The rest take $. */}}

{{- define "stockade.image" -}}
{{- with .Values.image -}}
image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{- define "stockade.pod" -}}
enableServiceLinks: false
imagePullSecrets: [{{ range .Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}

{{- define "stockade.settingsMounts" -}}
- {name: settings, mountPath: /var/lib/stockade/stockade.toml, subPath: stockade.toml, readOnly: true}
- {name: authorities, mountPath: /etc/stockade/ca, readOnly: true}
- {name: tmp, mountPath: /tmp}
{{- end }}

{{- define "stockade.unprivileged" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL]}
{{- end }}

{{- define "stockade.nodeVolumes" -}}
- {name: home, hostPath: {path: {{ quote .Values.hosts.home }}, type: DirectoryOrCreate}}
- {name: run, hostPath: {path: /run/stockade, type: DirectoryOrCreate}}
{{- end }}
