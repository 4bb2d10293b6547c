apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rl-service
resources:
  - namespace.yaml
  - network.yaml
  - postgres.yaml
  - mlflow.yaml
  - raycluster.yaml
  - rayjob.yaml
images:
  - name: rl-service
    newName: registry.example.com/rl-service # where you pushed the Dockerfile's image
    newTag: 0.1.0
replacements:
  - source: {kind: RayCluster, fieldPath: spec}
    targets: [{select: {kind: RayJob}, fieldPaths: [spec.rayClusterSpec]}]
