apiVersion: v2
name: coder-lifecycle
description: An admission webhook that keeps controllers from losing or taking over Coder objects by accident
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.30.0-0"
keywords: [coder, admission, webhook]
