apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets, shortNames: [gd]}
  versions:
    - name: v1
      served: true
      storage: true
      selectableFields:
        - jsonPath: .spec.color
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              default: {}
              properties:
                replicas: {type: integer, format: int32, default: 1, minimum: 0}
                color: {type: string, enum: [red, green]}
                host: {type: string, maxLength: 8, pattern: '^[a-z]+$'}
                since: {type: string, format: date-time}
                ratio: {type: number}
                note: {type: string, nullable: true, default: none}
                limit: {x-kubernetes-int-or-string: true}
                tags:
                  type: array
                  maxItems: 3
                  x-kubernetes-list-type: set
                  items: {type: string}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [name]
                  items:
                    type: object
                    required: [name]
                    properties:
                      name: {type: string}
                      protocol: {type: string, default: TCP}
                zones:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      weight: {type: integer, default: 10}
                free:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    strict: {type: object}
                embedded:
                  type: object
                  x-kubernetes-embedded-resource: true
                  x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              properties:
                replicas: {type: integer, minimum: 0}
                selector: {type: string}
    - name: v1beta1
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                replicas: {type: integer}
            status:
              type: object
              properties:
                replicas: {type: integer}
