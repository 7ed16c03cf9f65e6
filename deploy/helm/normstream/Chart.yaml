apiVersion: v2
name: normstream
description: Workers, the decision service, the archiver and the console, on a Kafka that you provide.
version: 0.3.0
appVersion: "0.3.0"
kubeVersion: ">=1.25.0-0"
