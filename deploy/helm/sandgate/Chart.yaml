apiVersion: v2
name: sandgate
description: Hardened pods for AI agents, behind one gRPC API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
