{{/* What the gateway's and auditd's Deployments share. Each takes (list $ NAME). */}}

{{- define "stockade.deployment" -}}
{{- $root := first . }}{{ $values := get $root.Values (last .) -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "stockade.selector" . | nindent 6 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
  annotations: {{ toJson $values.serviceAccountAnnotations }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stockade.metadata" . | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "stockade.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "stockade.selector" . | nindent 8 }}
      annotations:
        {{- include "stockade.checksum" . | nindent 8 }}
    spec:
      {{- include "stockade.pod" $root | nindent 6 }}
      serviceAccountName: {{ $root.Release.Name }}-{{ last . }}
      automountServiceAccountToken: false
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stockade.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {{ $values.seccompProfile | default (dict "type" "RuntimeDefault") | toJson }}
{{- end }}

{{/* It ends in the list of mounts, for the caller to add to. */}}
{{- define "stockade.container" -}}
{{- $root := first . }}{{ $values := get $root.Values (last .) -}}
{{ include "stockade.image" $root }}
env:
  - {name: HOME, value: /tmp}
  {{- if eq (last .) "auditd" }}
  - {name: STOCKADE_FLEET_BIND, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
  {{- end }}
envFrom:
  - secretRef: {name: {{ quote $values.envSecret }}}
resources: {{ toJson $values.resources }}
securityContext:
  {{- include "stockade.unprivileged" $root | nindent 2 }}
volumeMounts:
  - {name: home, mountPath: /var/lib/stockade}
  - {name: run, mountPath: /run/stockade}
  - {name: files, mountPath: /etc/stockade/files, readOnly: true}
  {{- include "stockade.settingsMounts" $root | nindent 2 }}
{{- end }}

{{- define "stockade.volumes" -}}
- {name: home, emptyDir: {}}
- {name: run, emptyDir: {medium: Memory}}
- {name: files, secret: {secretName: {{ quote (get (first .).Values (last .)).filesSecret }}, defaultMode: 288}} # 0440
{{ include "stockade.settingsVolumes" . }}
{{- end }}
