{{- include "stockade.checkSettings" (list "settings" .Values.settings (include "stockade.fixedSettings" . | fromYaml)) }}
{{- range list "auditd" "gateway" "hostd" "netd" "snapshotd" }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stockade.metadata" (list $ .) | nindent 2 }}
data:
  stockade.toml: |
    {{- include "stockade.settings" (list $ .) | nindent 4 }}
---
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stockade.metadata" (list $ "authorities") | nindent 2 }}
data: {{ toJson .Values.authorities }}
