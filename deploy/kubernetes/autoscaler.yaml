# Checked against the Kubernetes schemas, but not run on a cluster. See docs/scaling.md.
# It needs an adapter that offers the replicas' Prometheus metrics as custom metrics.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: stoker-replica
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: stoker-replica}
  minReplicas: 2
  maxReplicas: 8
  # Whichever metric asks for more replicas wins.
  metrics:
    - type: Pods
      pods:
        metric: {name: stoker_requests_waiting}
        target: {type: AverageValue, averageValue: "2"}
    # A fleet that just keeps up has no queue, and by that alone it would be shrunk.
    - type: Pods
      pods:
        metric: {name: stoker_requests_running}
        target: {type: AverageValue, averageValue: "8"}
  behavior:
    # A replica that leaves takes its prefix cache with it.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
