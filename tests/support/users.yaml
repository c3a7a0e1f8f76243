apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: edit-governed}
rules:
  - apiGroups: [coder.com, example.com]
    resources: ["*"]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: edit-governed}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit-governed}
subjects:
  - {kind: User, name: adopter}
  - {kind: User, name: editor}
  - {kind: User, name: "system:serviceaccount:coder-system:coder-k8s"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: adopter}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: coder-lifecycle-adopter}
subjects:
  - {kind: User, name: adopter}
---
apiVersion: v1
kind: Namespace
metadata: {name: coder-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules:
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: operator}
subjects:
  - {kind: User, name: "system:serviceaccount:coder-system:coder-k8s"}
