apiVersion: v1
kind: Namespace
metadata:
  name: stockade
  labels:
    pod-security.kubernetes.io/enforce: privileged # For the host daemons.
---
# Secret settings come from the Secrets that docs/operations.md lists.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stockade
data:
  stockade.toml: |
    [fleet]
    bind = "0.0.0.0"
    auditd = "auditd.stockade.svc:8471"

    [auditd]
    seal_key_file = "/etc/stockade/keys/seal.key"
    archive = "s3://CHANGE-ME-audit/log"

    [gateway]
    bind = "0.0.0.0"
    grpc_port = 8469
    first_operator = "CHANGE-ME"
    tls = { cert = "/etc/stockade/tls/tls.crt", key = "/etc/stockade/tls/tls.key" }
    keys = { kms_key_id = "alias/CHANGE-ME" }
    templates = { signing_key_file = "/etc/stockade/keys/image-signing.key" }

    [hostd]
    driver = "firecracker"
    share_bakes = false

    [snapshotd]
    objects = "s3://CHANGE-ME-objects/stockade"
