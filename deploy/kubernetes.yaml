# Replicas behind HAProxy. docs/guides/deployment.md has the steps, and makes the Secret and ConfigMap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolcell
spec:
  replicas: 2
  # Time for HAProxy to find a new pod, before an old one goes.
  minReadySeconds: 15
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: toolcell}
  template:
    metadata:
      labels: {app: toolcell}
    spec:
      automountServiceAccountToken: false
      # Otherwise the Services would set TOOLCELL_* variables.
      enableServiceLinks: false
      # Long enough for running calls to end, and sessions to be saved.
      terminationGracePeriodSeconds: 160
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: toolcell
          image: toolcell:0.1.0
          env:
            - name: TOOLCELL_DATABASE
              valueFrom:
                secretKeyRef: {name: toolcell, key: database}
            - name: TOOLCELL_SESSION_STORE
              valueFrom:
                secretKeyRef: {name: toolcell, key: session_store, optional: true}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # The server reads this limit, and keeps its calls within it.
            limits: {memory: 10Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/toolcell, readOnly: true}
            - {name: state, mountPath: /var/lib/toolcell}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tokens
          secret:
            secretName: toolcell
            items: [{key: tokens.toml, path: tokens.toml}]
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {medium: Memory}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: toolcell
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: toolcell}
---
# Its name resolves to every replica that is ready.
apiVersion: v1
kind: Service
metadata:
  name: toolcell-replicas
spec:
  clusterIP: None
  selector: {app: toolcell}
  ports:
    - {name: grpc, port: 50051}
    - {name: http, port: 8080}
---
# A Service balances connections, and a gRPC client has just one. HAProxy balances its calls.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: toolcell-haproxy
spec:
  replicas: 2
  selector:
    matchLabels: {app: toolcell-haproxy}
  template:
    metadata:
      labels: {app: toolcell-haproxy}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 99
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: haproxy
          image: haproxy:2.6
          env:
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - {name: REPLICAS_NAME, value: toolcell-replicas.$(NAMESPACE).svc.cluster.local}
          ports:
            - {name: grpc, containerPort: 50051}
          readinessProbe:
            tcpSocket: {port: grpc}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /usr/local/etc/haproxy, readOnly: true}
      volumes:
        - name: config
          configMap: {name: toolcell-haproxy}
---
# What clients call.
apiVersion: v1
kind: Service
metadata:
  name: toolcell
spec:
  selector: {app: toolcell-haproxy}
  ports:
    - {name: grpc, port: 50051, appProtocol: kubernetes.io/h2c}
