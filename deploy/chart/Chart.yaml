apiVersion: v2
name: stockade
description: Runs other people's code in microVMs, with a record that an auditor can check
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
