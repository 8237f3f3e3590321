apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: apps.example.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, for tests
spec:
  group: example.k8s.io
  names: {kind: App, listKind: AppList, plural: apps, singular: app}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      selectableFields:
        - jsonPath: .spec.paused
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                image: {type: string}
                paused: {type: boolean}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
