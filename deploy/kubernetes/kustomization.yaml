apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: stockade
resources: [config.yaml, auditd.yaml, gateway.yaml, hosts.yaml]
images:
  - name: stockade
    newName: registry.example/stockade
    newTag: 0.1.0
