# Checked against the Kubernetes schemas, but not run on a cluster. See docs/scaling.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: stoker-gateway
spec:
  # Each gateway remembers for itself which replica holds which prefix.
  replicas: 1
  selector:
    matchLabels: {app: stoker-gateway}
  template:
    metadata:
      labels: {app: stoker-gateway}
    spec:
      serviceAccountName: stoker-gateway
      # The Service below would otherwise set STOKER_PORT.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 190
      securityContext: {runAsNonRoot: true, runAsUser: 10001}
      containers:
        - name: gateway
          image: stoker
          command: [stoker, gateway]
          args:
            - --host=0.0.0.0
            - --service-discovery
            - --service-discovery-namespace=$(NAMESPACE)
            - --service-discovery-port=8000
            - --selector=app=stoker-replica
            - --prometheus-host=0.0.0.0
            - --log-level=warn
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: STOKER_API_KEY
              valueFrom:
                secretKeyRef: {name: stoker, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
            - {name: metrics, containerPort: 29000}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {cpu: "1", memory: 1Gi}
          readinessProbe:
            httpGet: {path: /readiness, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /liveness, port: http}
            initialDelaySeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: stoker
spec:
  selector: {app: stoker-gateway}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: stoker-gateway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: stoker-gateway
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: stoker-gateway
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: stoker-gateway}
subjects:
  - {kind: ServiceAccount, name: stoker-gateway}
