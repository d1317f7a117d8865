---
# `codeact serve`, which starts each sandbox as a pod and needs no privilege itself. It reads:
#   the secret codeact-server, with the operator's token as CODEACT_TOKEN, and any other variable;
#   the secret codeact-server-tls, of type kubernetes.io/tls, unless it is behind a proxy.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: codeact-server
  namespace: "$account_namespace"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: codeact-server
  template:
    metadata:
      labels:
        app.kubernetes.io/name: codeact-server
    spec:
      serviceAccountName: "$account"
      enableServiceLinks: false
      # The pause before SIGTERM, the server's drain_timeout and saving E2B's sandboxes must fit in it.
      terminationGracePeriodSeconds: 120
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: server
          image: $server_image
          command: [codeact, serve]
          args: $arguments
          envFrom:
            - secretRef:
                name: codeact-server
          env:
            - name: CODEACT_CACHE
              value: /tmp/cache
            # Without it, the server would make a token, and print it into the pod's log.
            - name: CODEACT_TOKEN
              valueFrom:
                secretKeyRef:
                  name: codeact-server
                  key: CODEACT_TOKEN
          ports:
            - name: codeact
              containerPort: 8700
          readinessProbe:
            httpGet:
              path: /healthz
              port: codeact
              scheme: $scheme
            periodSeconds: 2
            timeoutSeconds: 5
          lifecycle:
            # The Service stops sending it new connections meanwhile.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests:
              cpu: 250m
              memory: 256Mi
            limits:
              memory: 2Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: scratch
              mountPath: /tmp
            - name: state
              mountPath: /var/lib/codeact
            - name: tls
              mountPath: /etc/codeact/tls
              readOnly: true
            - name: settings
              mountPath: /etc/codeact/settings
              readOnly: true
      volumes:
        - name: scratch
          emptyDir: {}
        # For E2B's SDKs, put a persistentVolumeClaim here, and have one replica.
        - name: state
          emptyDir: {}
        - name: tls
          secret:
            secretName: codeact-server-tls
            optional: $behind_proxy
        - name: settings
          configMap:
            name: codeact-server
---
# Edit these, and restart the Deployment.
apiVersion: v1
kind: ConfigMap
metadata:
  name: codeact-server
  namespace: "$account_namespace"
data:
  settings.toml: |
    version = 1
    # Programs of /run_code at once, for each replica. Each is a pod.
    concurrency = 16
  ceiling.toml: |
    version = 1
    memory = "2g"
---
apiVersion: v1
kind: Service
metadata:
  name: codeact-server
  namespace: "$account_namespace"
spec:
  selector:
    app.kubernetes.io/name: codeact-server
  ports:
    - name: codeact
      port: 8700
      targetPort: codeact
