apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rotate
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch] # An informer alone would not need get.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, update]
