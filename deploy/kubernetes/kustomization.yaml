apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [replicas.yaml, gateway.yaml, autoscaler.yaml]
images:
  # Your own build of deploy/Dockerfile.
  - {name: stoker, newName: registry.example.com/stoker, newTag: latest}
