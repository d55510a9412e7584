apiVersion: v2
name: plimsoll
description: A language model across the GPUs of several nodes, over gRPC and the OpenAI API
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
