# What codeact needs in a cluster. Apply it with: codeact manifests | kubectl apply -f -
apiVersion: v1
kind: Namespace
metadata:
  name: "$namespace"
  labels:
    pod-security.kubernetes.io/enforce: restricted
    istio-injection: disabled
---
# For the program that runs agents. The sandboxes themselves get no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "$account"
  namespace: "$account_namespace"
---
# Whoever has this role can enter every pod of the namespace, so keep nothing else in it.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: codeact
  namespace: "$namespace"
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, get, list, watch, delete]
  # A WebSocket begins as a GET, and newer servers ask for create as well.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: codeact
  namespace: "$namespace"
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: codeact
subjects:
  - kind: ServiceAccount
    name: "$account"
    namespace: "$account_namespace"
---
# A second line of defence: a guest cannot use the pod's network even where this is not enforced.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: codeact-deny-all
  namespace: "$namespace"
spec:
  podSelector:
    matchLabels:
      codeact.sandbox: "1"
  policyTypes: [Ingress, Egress]
