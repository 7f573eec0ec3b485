{{- $firstKeys := dict "resources" (list "secrets") "verbs" (list "patch") "resourceNames" (list (print .Release.Name "-first-keys")) }}
{{- $ownPod := dict "resources" (list "pods") "verbs" (list "get") }}
{{- range $account, $rule := dict "gateway" $firstKeys "node" $ownPod }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "stockade.metadata" (list $ $account) | nindent 2 }}
rules:
  - {{ set $rule "apiGroups" (list "") | toJson }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "stockade.metadata" (list $ $account) | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $.Release.Name }}-{{ $account }}}
subjects:
  - {kind: ServiceAccount, name: {{ $.Release.Name }}-{{ $account }}, namespace: {{ quote $.Release.Namespace }}}
{{- end }}
