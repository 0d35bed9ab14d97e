# Checked against the Kubernetes schemas, but not run on a cluster. See docs/scaling.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stoker-replica
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {app: stoker-replica}
  template:
    metadata:
      labels: {app: stoker-replica}
    spec:
      automountServiceAccountToken: false
      # A Service called stoker would otherwise set STOKER_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 130
      securityContext: {runAsNonRoot: true, runAsUser: 10001, fsGroup: 10001}
      containers:
        - name: stoker
          image: stoker
          command: [stoker, serve]
          # One model for each Deployment: discovery sees only a pod's first.
          args: [HuggingFaceTB/SmolLM2-360M-Instruct]
          env:
            - {name: STOKER_HOST, value: 0.0.0.0}
            - {name: STOKER_THREADS, value: "4"}
            - {name: STOKER_MEMORY, value: 3GB}
            - {name: STOKER_GRACE_SECONDS, value: "120"}
            - {name: STOKER_LOG_FORMAT, value: json}
            - {name: STOKER_CACHE_DIR, value: /cache/stoker}
            - {name: HF_HOME, value: /cache/huggingface}
            - name: STOKER_API_KEY
              valueFrom:
                secretKeyRef: {name: stoker, key: api-key}
            - name: STOKER_STORE_URL
              valueFrom:
                secretKeyRef: {name: stoker, key: store-url}
          ports:
            - {name: http, containerPort: 8000}
          # Equal requests and limits let the static CPU manager give the pod its own cores.
          resources:
            requests: {cpu: "4", memory: 4Gi}
            limits: {cpu: "4", memory: 4Gi}
          # A first start downloads and quantises the model.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          # Not /health, which also fails while Stoker restarts a worker by itself.
          livenessProbe:
            tcpSocket: {port: http}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /cache}
      volumes:
        # It outlives the container, but not the pod. A ReadWriteMany claim would do both.
        - name: cache
          emptyDir: {sizeLimit: 20Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: stoker-replica
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: stoker-replica}
