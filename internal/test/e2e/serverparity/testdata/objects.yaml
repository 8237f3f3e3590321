# Small objects that leave as much as they can to the server's defaults. The key
# of each is its collection, and anything after a "#" only makes the key unique.
/api/v1/~/pods#bare:
  spec: &bare
    containers: [{name: a, image: "registry.example:5000/a"}]
/api/v1/~/pods#full:
  spec: &full
    hostNetwork: true
    serviceAccount: a
    initContainers:
      - {name: i, image: "a:latest", resources: {limits: {cpu: "0.0001", memory: 1Gi}}}
    containers:
      - name: a
        image: a@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
        ports: [{containerPort: 80}]
        resources: {limits: {cpu: 1000m, memory: 1Gi}}
        env:
          - {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
          - {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
        livenessProbe: {httpGet: {port: 80}}
        readinessProbe: {grpc: {port: 80}}
        startupProbe: {tcpSocket: {port: 80}}
        lifecycle: {preStop: {httpGet: {port: 80}}}
    volumes:
      - {name: a}
      - {name: b, secret: {secretName: a}}
      - {name: c, configMap: {name: a}}
      - {name: d, hostPath: {path: /a}}
      - {name: e, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}}
      - {name: f, projected: {sources: [{serviceAccountToken: {path: a}}]}}
      - {name: g, ephemeral: {volumeClaimTemplate: {spec: &claim {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
      - {name: h, rbd: {monitors: [a], image: a}}
      - {name: i, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 0}}
      - {name: j, azureDisk: {diskName: a, diskURI: "https://a.example/a"}}
      - {name: k, scaleIO: {gateway: a, system: a, volumeName: a, secretRef: {name: a}}}
/api/v1/~/pods#gated:
  spec:
    schedulingGates: [{name: a}]
    tolerations: [{operator: Exists}]
    containers: [{name: a, image: "a:1", resources: {requests: {cpu: 1}}}]
/api/v1/~/podtemplates:
  template: &template {metadata: {labels: {a: b}}, spec: *bare}
/api/v1/~/replicationcontrollers:
  spec: {template: *template}
/apis/apps/v1/~/deployments:
  spec: {selector: &selector {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: *full}}
/apis/apps/v1/~/deployments#recreate:
  spec: {selector: *selector, template: *template, strategy: {type: Recreate}}
/apis/apps/v1/~/replicasets:
  spec: {selector: *selector, template: *template}
/apis/apps/v1/~/daemonsets:
  spec: {selector: *selector, template: *template}
/apis/apps/v1/~/statefulsets:
  spec: {selector: *selector, template: *template, volumeClaimTemplates: [{metadata: {name: a}, spec: *claim}]}
/apis/apps/v1/~/statefulsets#rolling:
  spec: {selector: *selector, template: *template, updateStrategy: {type: RollingUpdate}}
/apis/apps/v1/~/controllerrevisions:
  {revision: 1, data: {a: b}}
/apis/batch/v1/~/jobs:
  spec: &job
    template: {spec: &once {restartPolicy: Never, containers: [{name: a, image: a}]}}
/apis/batch/v1/~/jobs#indexed:
  spec:
    {completionMode: Indexed, completions: 2, backoffLimitPerIndex: 1, template: {metadata: {labels: {a: b}}, spec: *once},
     podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}}
/apis/batch/v1/~/jobs#parallel:
  spec: {parallelism: 2, manualSelector: true, selector: *selector, template: {metadata: {labels: {a: b}}, spec: *once}}
/apis/batch/v1/~/cronjobs:
  spec: {schedule: "* * * * *", jobTemplate: {spec: *job}}
/api/v1/~/services:
  spec: {ports: &ports [{port: 80}], sessionAffinity: ClientIP}
/api/v1/~/services#headless:
  spec: {clusterIP: None, selector: {a: b}}
/api/v1/~/services#unselected:
  spec: {clusterIP: None}
/api/v1/~/services#nodeport:
  spec: {type: NodePort, ports: *ports}
/api/v1/~/services#balancer:
  spec: {type: LoadBalancer, externalTrafficPolicy: Local, ports: *ports}
/api/v1/~/services#external:
  spec: {type: ExternalName, externalName: a.example}
/api/v1/~/endpoints:
  subsets: [{addresses: [{ip: 192.0.2.1}], ports: *ports}]
/api/v1/~/secrets:
  {data: {a: YQ==, b: Yg==}, stringData: {b: c}}
/api/v1/~/configmaps:
  data: {a: b}
/api/v1/~/serviceaccounts: {}
/api/v1/~/persistentvolumeclaims:
  # An admission plugin of the real server adds this finalizer.
  metadata: {finalizers: [kubernetes.io/pvc-protection]}
  spec: *claim
/api/v1/~/limitranges:
  spec: {limits: [{type: Container, max: {cpu: 2}, min: {memory: 1Mi}}]}
/api/v1/~/resourcequotas:
  spec: {hard: {pods: 9}}
/api/v1/namespaces: {}
/apis/coordination.k8s.io/v1/~/leases:
  spec: {holderIdentity: a}
/apis/policy/v1/~/poddisruptionbudgets:
  spec: {selector: *selector, minAvailable: 1}
/apis/autoscaling/v2/~/horizontalpodautoscalers:
  spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}, behavior: {}}
/apis/networking.k8s.io/v1/~/networkpolicies:
  spec: {egress: [{ports: *ports}]}
/apis/networking.k8s.io/v1/~/ingresses:
  spec: {defaultBackend: {service: {name: a, port: {number: 80}}}}
/apis/networking.k8s.io/v1/ingressclasses:
  spec: {controller: example.com/a}
/apis/discovery.k8s.io/v1/~/endpointslices:
  {addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}], ports: *ports}
/apis/rbac.authorization.k8s.io/v1/~/roles:
  rules: &rules [{apiGroups: [""], resources: [pods], verbs: [get]}]
/apis/rbac.authorization.k8s.io/v1/clusterroles:
  metadata: {namespace: ignored}
  rules: *rules
/apis/rbac.authorization.k8s.io/v1/~/rolebindings: &binding
  {roleRef: {kind: ClusterRole, name: a}, subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: a, namespace: a}]}
/apis/rbac.authorization.k8s.io/v1/clusterrolebindings: *binding
/apis/scheduling.k8s.io/v1/priorityclasses:
  value: 1
/apis/storage.k8s.io/v1/storageclasses:
  provisioner: example.com/a
/apis/storage.k8s.io/v1/~/csistoragecapacities:
  storageClassName: a
/apis/node.k8s.io/v1/runtimeclasses:
  handler: a
/apis/resource.k8s.io/v1/deviceclasses:
  spec: {}
/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations: &webhook
  # No request matches the rule, so nothing is ever called.
  webhooks:
    - {name: a.example.com, sideEffects: None, admissionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: a}},
       rules: [{operations: [CREATE], apiGroups: [none.example.com], apiVersions: [v1], resources: [nothings]}]}
/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations: *webhook
/apis/example.com/v1/~/gadgets:
  {apiVersion: example.com/v1, kind: Gadget}
