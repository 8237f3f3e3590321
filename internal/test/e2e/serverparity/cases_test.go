package serverparity_test

import (
	"fmt"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const (
	gadgets    = "/apis/example.com/v1/~/gadgets"
	configMaps = "/api/v1/~/configmaps"
	pods       = "/api/v1/~/pods"
	services   = "/api/v1/~/services"
	otherUID   = "00000000-0000-0000-0000-000000000000"
)

func gadget(name, spec string) *object {
	return parse(`{apiVersion: example.com/v1, kind: Gadget, metadata: {name: %s}, spec: %s}`, name, spec)
}

func pod(name, spec string) *object {
	return parse(`{metadata: {name: %s, labels: {a: b}}, spec: {containers: [{name: a, image: a}], %s}}`, name, spec)
}

func TestCasesThatAScriptWouldSeldomReach(t *testing.T) {
	for name, script := range map[string]func(*session){
		"a schema prunes, defaults and validates": schemaCases,
		"a CRD has several versions":              versionCases,
		"requests are malformed":                  malformedCases,
		"lists are paged, streamed and selected":  listCases,
		"Pods are bound and deleted":              bindingCases,
		"Pods are evicted":                        evictionCases,
		"fields are immutable":                    immutableCases,
		"Services change their type":              serviceCases,
		"a Namespace terminates":                  namespaceCases,
	} {
		t.Run(name, func(t *testing.T) { assert.NotEmpty(t, compare(t, asInEnvtest, script)) })
	}
}

func schemaCases(s *session) {
	for _, spec := range []string{
		`null`, `{unknown: 1, zones: {a: {unknown: 1}, b: null}, ports: [{name: a, unknown: 1, protocol: null}], free: {a: null, strict: {unknown: 1}}}`,
		`{replicas: -1}`, `{replicas: "1"}`, `{replicas: 1.5}`, `{limit: true}`, `{tags: [a, a]}`, `{tags: [null]}`, `{ports: [{name: a}, {name: a}]}`,
		`{ports: [{}]}`, `{embedded: {a: b}}`, `{color: blue, host: "1"}`,
	} {
		s.post(gadgets+"?dryRun=All", gadget("a", spec))
	}
	s.post(gadgets+"?fieldValidation=Strict", gadget("a", `{unknown: 1}`))
	s.post(gadgets, `{apiVersion: example.com/v1, kind: Gadget, metadata: {name: a, unknown: 1}, unknown: 1}`)
	s.patch(gadgets+"/a/status", types.JSONPatchType, `[{op: add, path: /status/replicas, value: 1}]`)
	s.merge(gadgets+"/a/status", `{status: {}}`)
	s.merge(gadgets+"/a/status", `{status: {replicas: -1}}`)
	s.merge(gadgets+"/a?fieldValidation=Strict", `{spec: {unknown: 1}}`)
	s.patch(gadgets+"/a?fieldManager=x", types.ApplyPatchType, gadget("a", `{unknown: 1}`))
}

func versionCases(s *session) {
	const beta = "/apis/example.com/v1beta1/~/gadgets"
	s.post(gadgets, gadget("a", `{color: red}`))
	s.get(beta + "/a")
	s.get(beta)
	s.merge(beta+"/a/status", `{status: {replicas: 1}}`)
	s.post(beta, `{apiVersion: example.com/v1beta1, kind: Gadget, metadata: {name: b}, spec: {replicas: 2}}`)
	s.get(gadgets + "/b")
	s.note("with no status subresource", s.quietly(func() *object { return s.merge(beta+"/b", `{status: {replicas: 1}}`) }).GetGeneration())
	s.post(beta, gadget("c", `{}`))
	s.get("/apis/example.com/v2/~/gadgets/a")
}

func malformedCases(s *session) {
	owner := fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, name: o, uid: %s}`, otherUID)
	s.post("/api/v1/configmaps", `{metadata: {name: a}}`)
	s.post(configMaps, `{metadata: {name: a, namespace: other}}`)
	s.post(configMaps, `{metadata: {}}`)
	s.post(configMaps, `{metadata: {name: a, labels: {a: "not a value"}}}`)
	s.post(configMaps, `{metadata: {name: a, finalizers: [orphan, foregroundDeletion]}}`)
	s.post(configMaps, `{metadata: {name: a}, data: {a: 1}}`)
	s.post(configMaps+"?fieldValidation=Strict", `{metadata: {name: a}, unknown: 1}`)
	s.post(configMaps+"?dryRun=Some", `{metadata: {name: a}}`)
	s.post(configMaps, parse(`{metadata: {name: a, ownerReferences: [%s, %[1]s]}}`, owner))
	s.put(configMaps+"/a", `{metadata: {name: b}}`)
	s.put("/apis/rbac.authorization.k8s.io/v1/~/roles/a", parse(`{metadata: {name: a, uid: %s}}`, otherUID))
	s.merge(configMaps+"/a", `{data: {a: 1}}`)
	s.merge(configMaps+"/a?force=true", `{}`)
	s.patch(configMaps+"/a", types.ApplyPatchType, `{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}`)
	s.patch(configMaps+"/a?fieldManager=x", types.ApplyPatchType, `{apiVersion: v1, kind: Secret, metadata: {name: a}}`)
	s.delete(configMaps+"/a", `{propagationPolicy: Sideways}`)
	s.get("/api/v1/configmaps/a")
	s.get("/api/v1/~/nodes")
	s.get(configMaps + "?labelSelector=%3D%3D")
	s.get(configMaps + "?fieldSelector=data.a%3Db")
	s.get(configMaps + "?continue=nonsense")
}

func listCases(s *session) {
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		s.post(configMaps, parse(`{metadata: {name: %s, labels: {name: %[1]s}}}`, name))
	}
	first := testkit.Must(s.get(configMaps + "?limit=2").ToList())
	s.delete(configMaps+"/c", nil)
	s.post(configMaps, `{metadata: {name: cc}}`)
	s.get(configMaps + "?limit=2&continue=" + url.QueryEscape(first.GetContinue()))
	s.get(configMaps + "?resourceVersionMatch=Exact&resourceVersion=" + first.GetResourceVersion())
	s.get(configMaps + "?limit=1&labelSelector=name")
	s.get(configMaps + "?fieldSelector=metadata.name%3Db")

	only := func(kind string) http.Header {
		return http.Header{"Accept": {"application/json;g=meta.k8s.io;v=v1;as=" + kind}}
	}
	s.send(http.MethodGet, configMaps+"/a", only("PartialObjectMetadata"), nil)
	s.send(http.MethodGet, configMaps, only("PartialObjectMetadataList"), nil)
	for _, header := range []http.Header{nil, only("PartialObjectMetadata")} {
		s.watch(configMaps+"?watch=true&sendInitialEvents=true&allowWatchBookmarks=true&resourceVersionMatch=NotOlderThan&labelSelector=name%3Da", header)(
			func(eventType string, _ *object) bool { return eventType == "BOOKMARK" })
	}
	s.get(configMaps + "?watch=true&sendInitialEvents=true")

	s.delete(configMaps+"?labelSelector=name", nil)
	s.get(configMaps)

	s.post(gadgets, gadget("a", `{color: red}`))
	s.post(gadgets, gadget("b", `{}`))
	s.get(gadgets + "?fieldSelector=spec.color%3D")
	s.get(gadgets + "?fieldSelector=spec.host%3Da")
}

func bindingCases(s *session) {
	bind := func(name, uid string) {
		s.post(pods+"/"+name+"/binding", parse(`{apiVersion: v1, kind: Binding, metadata: {name: %s, uid: %q, annotations: {by: script}}, target: {name: node}}`, name, uid))
	}
	events := s.watch(pods+"?watch=true&resourceVersion=0", nil)
	s.post(pods, pod("gated", `schedulingGates: [{name: a}]`))
	bind("gated", "")
	s.post(pods, pod("held", ""))
	s.merge(pods+"/held", `{metadata: {finalizers: [example.com/a]}}`)
	s.delete(pods+"/held", nil)
	bind("held", "")
	s.post(pods, pod("a", ""))
	bind("a", otherUID)
	bind("a", "")
	bind("a", "")
	s.delete(pods+"/gated", nil)
	s.delete(pods+"/a", nil)
	s.delete(pods+"/a", nil)
	s.merge(pods+"/a", `{metadata: {labels: {still: here}}}`)
	s.delete(pods+"/a", `{gracePeriodSeconds: 0}`)
	events(func(eventType string, o *object) bool { return eventType == "DELETED" && o.GetName() == "a" })
}

func evictionCases(s *session) {
	const budget = "/apis/policy/v1/~/poddisruptionbudgets"
	evict := func(name, version, options string) {
		s.post(pods+"/"+name+"/eviction", parse(`{apiVersion: policy/%s, kind: Eviction, metadata: {name: %s}, deleteOptions: %s}`, version, name, options))
		s.note("what is left of "+name, s.peek(pods+"/"+name).GetKind())
	}
	for _, name := range []string{"a", "b", "unready", "pending"} {
		s.post(pods, pod(name, ""))
	}
	s.merge(pods+"/unready/status", `{status: {phase: Running}}`)
	for _, name := range []string{"a", "b"} {
		s.merge(pods+"/"+name+"/status", `{status: {phase: Running, conditions: [{type: Ready, status: "True"}]}}`)
	}
	evict("a", "v1beta1", `{dryRun: [All]}`)
	s.post(budget, `{metadata: {name: a}, spec: {minAvailable: 1, selector: {matchLabels: {a: b}}}}`)
	evict("a", "v1", `{}`)
	evict("unready", "v1", `{}`)
	evict("pending", "v1", `{}`)
	s.merge(budget+"/a/status", `{status: {observedGeneration: 1, disruptionsAllowed: 1, currentHealthy: 2, desiredHealthy: 1}}`)
	evict("unready", "v1", `{}`)
	evict("a", "v1", `{}`)
	evict("b", "v1", `{}`)
	s.note("the budget", s.describe(&object{Object: s.peek(budget + "/a").Object["status"].(map[string]any)}))
}

func immutableCases(s *session) {
	const template = `template: {metadata: {labels: {a: b}}, spec: {restartPolicy: %s, containers: [{name: a, image: a}]}}`
	workload := fmt.Sprintf(`spec: {selector: {matchLabels: {a: b}}, `+template+`}`, "Always")
	for _, c := range []struct{ collection, object, change string }{
		{"/apis/apps/v1/~/deployments", workload, `{spec: {selector: {matchLabels: {c: d}}}}`},
		{"/apis/apps/v1/~/statefulsets", workload, `{spec: {serviceName: other}}`},
		{"/apis/batch/v1/~/jobs", fmt.Sprintf(`spec: {`+template+`}`, "Never"), `{spec: {template: {spec: {hostname: a}}}}`},
		{configMaps, `immutable: true`, `{data: {a: b}}`},
		{"/api/v1/~/secrets", `immutable: true`, `{type: other, data: {a: YQ==}}`},
		{services, `spec: {ports: [{port: 80}]}`, `{spec: {clusterIP: None}}`},
		{"/apis/rbac.authorization.k8s.io/v1/~/rolebindings", `roleRef: {kind: Role, name: a}`, `{roleRef: {name: b}}`},
	} {
		s.post(c.collection, parse(`{metadata: {name: a}, %s}`, c.object))
		s.merge(c.collection+"/a", c.change)
	}
}

func serviceCases(s *session) {
	s.post(services, `{metadata: {name: a}, spec: {ports: [{port: 80}]}}`)
	for _, spec := range []string{`{type: NodePort}`, `{type: LoadBalancer, externalTrafficPolicy: Local}`, `{type: ClusterIP}`, `{type: ExternalName, externalName: a.example}`} {
		s.merge(services+"/a", parse(`{spec: %s}`, spec))
	}
}

func namespaceCases(s *session) {
	s.delete("/api/v1/namespaces/default", nil)
	s.quietly(func() *object {
		s.post("/api/v1/namespaces", parse(`{metadata: {name: %s}}`, s.namespace)) // The real server has it already.
		return s.delete("/api/v1/~", nil)
	})
	terminating := s.peek("/api/v1/~")
	s.note("the namespace", []any{terminating.Object["spec"], terminating.Object["status"]})
	// The real server's admission reads namespaces from a cache.
	assert.Eventually(s.t, func() bool {
		code, _ := read(s.open(http.MethodPost, configMaps+"?dryRun=All", nil, `{metadata: {name: a}}`))
		return code == http.StatusForbidden
	}, time.Minute, 10*time.Millisecond)
	s.post(configMaps, `{metadata: {name: a}}`)
	terminating.Object["spec"] = map[string]any{}
	s.quietly(func() *object { return s.put("/api/v1/~/finalize", terminating) })
	s.get("/api/v1/~")
}
