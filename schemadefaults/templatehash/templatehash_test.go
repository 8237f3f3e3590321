package templatehash_test

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/randfill"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
)

type object = map[string]any

func ptr[T any](v T) *T { return &v }

func hashOf(t *testing.T, template any) string {
	t.Helper()
	hash, err := templatehash.Of(template)
	require.NoError(t, err)
	return hash
}

const webTemplate = `
metadata:
  labels: {app: web, tier: ""}
spec:
  automountServiceAccountToken: false
  terminationGracePeriodSeconds: 0
  securityContext: {}
  containers:
  - name: web
    image: web:1
    args: [--greeting, 'say "héllo" \ <all>', ""]
    ports: [{containerPort: 8080}]
    env:
    - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: a}}}
    - {name: CPU, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
    resources: {limits: {cpu: 500m, memory: 1Gi}}
    livenessProbe: {httpGet: {port: http}, periodSeconds: 10}
    readinessProbe: {grpc: {port: 9090}}
  volumes:
  - {name: scratch, emptyDir: {}}
  - name: data
    ephemeral: {volumeClaimTemplate: {spec: {resources: {requests: {storage: 10G}}}}}
`

// Users store these values. If this test fails, mend the code, not the test.
// Each text is written from the format in doc.go, so that the two are held
// together as well.
func TestHashesNeverChange(t *testing.T) {
	var web corev1.PodTemplateSpec
	require.NoError(t, yaml.UnmarshalStrict([]byte(webTemplate), &web))
	type inner struct{ Shadowed, Promoted string }
	type outer struct {
		inner
		Shadowed string
		Skipped  string `json:"-"`
		hidden   string
		Any      any `json:"any,omitempty"`
	}

	tests := []struct {
		name       string
		template   any
		text, hash string
	}{
		{"an empty template", corev1.PodTemplateSpec{}, `{}`, "v1-44136fa355b3678a"},
		{"a pod template", &web, `{"metadata":{"labels":{"app":"web","tier":""}},"spec":{"automountServiceAccountToken":false,` +
			`"containers":[{"args":["--greeting","say \"héllo\" \\ <all>",""],` +
			`"env":[{"name":"KEY","valueFrom":{"secretKeyRef":{"key":"a","name":"keys"}}},` +
			`{"name":"CPU","valueFrom":{"resourceFieldRef":{"resource":"limits.cpu"}}}],"image":"web:1",` +
			`"livenessProbe":{"httpGet":{"port":"http"},"periodSeconds":1e1},"name":"web","ports":[{"containerPort":808e1}],` +
			`"readinessProbe":{"grpc":{"port":909e1}},"resources":{"limits":{"cpu":"5e-1","memory":"1073741824"}}}],` +
			`"securityContext":{},"terminationGracePeriodSeconds":0,"volumes":[{"emptyDir":{},"name":"scratch"},` +
			`{"ephemeral":{"volumeClaimTemplate":{"spec":{"resources":{"requests":{"storage":"1e10"}}}}},"name":"data"}]}}`, "v1-d6ac3d72f280768c"},
		{"numbers", []any{0, math.Copysign(0, -1), -120, 1.5, float32(0.1), uint64(math.MaxUint64), json.Number("1.50E+3")},
			`[0,0,-12e1,15e-1,1e-1,18446744073709551615,15e2]`, "v1-208ca80a0f253838"},
		{"untyped data", object{"b": false, "a": []any{nil, object{}}, "B": "", "gone": nil, "é": "a\nb"},
			"{\"B\":\"\",\"a\":[null,{}],\"b\":false,\"é\":\"a\nb\"}", "v1-f0b1d3b4fd65a358"},
		{"types that encode themselves", []any{
			metav1.NewTime(time.Unix(0, 0).In(time.FixedZone("", 3600))), metav1.Duration{Duration: time.Minute},
			intstr.FromInt32(80), runtime.RawExtension{Raw: []byte(`{"b": 1.0, "a": null}`)}, []byte("hi"),
		}, `["1970-01-01T00:00:00Z","1m0s",8e1,{"b":1},"aGk="]`, "v1-66ed179f7833f0f5"},
		{"typed maps", []any{map[int]*bool{10: nil, 9: ptr(false)}, map[netip.Addr][]string{netip.IPv6Loopback(): nil}},
			`[{"10":null,"9":false},{"::1":[]}]`, "v1-fc4dbe655a8787e5"},
		{"embedded and untagged fields", outer{inner{"lost", "p"}, "s", "skipped", "hidden", 0},
			`{"Promoted":"p","Shadowed":"s","any":0}`, "v1-03a1f2bf571a467d"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			sum := sha256.Sum256([]byte(tt.text))

			assert.Equal(t, tt.hash, fmt.Sprintf("v1-%x", sum[:8]), "hash of the specified text")
			assert.Equal(t, tt.hash, hashOf(t, tt.template))
		})
	}
}

func TestANewerAPIThatAddsAFieldAndDropsCreationTimestampKeepsTheHash(t *testing.T) {
	type before struct {
		Created metav1.Time `json:"creationTimestamp"`
		Name    string      `json:"name"`
		Image   string      `json:"image"`
	}
	type after struct {
		Picture   string                      `json:"image,omitempty"`
		Resources corev1.ResourceRequirements `json:"resources"`
		Restart   *bool                       `json:"restart"`
		Name      string                      `json:"name"`
		Created   metav1.Time                 `json:"creationTimestamp,omitzero"`
	}

	assert.Equal(t, hashOf(t, before{Name: "web", Image: "web:1"}), hashOf(t, after{Name: "web", Picture: "web:1"}))
}

func limit(quantity string) corev1.ResourceList {
	return corev1.ResourceList{"cpu": resource.MustParse(quantity)}
}

func TestWhatCounts(t *testing.T) {
	type raw struct{ Config runtime.RawExtension }
	tests := []struct {
		name string
		a, b any
		same bool
	}{
		{"a pointer to the template is the template", corev1.Container{Name: "a"}, &corev1.Container{Name: "a"}, true},
		{"nil is empty", corev1.PodSpec{}, corev1.PodSpec{Volumes: []corev1.Volume{}, NodeSelector: map[string]string{}}, true},
		{"a struct of empty fields is unset", corev1.Container{}, corev1.Container{Resources: corev1.ResourceRequirements{Limits: corev1.ResourceList{}}}, true},
		{"1000m is 1", limit("1000m"), limit("1"), true},
		{"1Ki is 1024", limit("1Ki"), limit("1024"), true},
		{"a zero quantity is unset", corev1.ResourceFieldSelector{}, corev1.ResourceFieldSelector{Divisor: resource.MustParse("0")}, true},
		{"an integer is its float", object{"a": int64(3)}, object{"a": 3.0}, true},
		{"an untyped null is absent", object{"a": nil, "b": []any(nil)}, object{}, true},
		{"an Unstructured is its content", &unstructured.Unstructured{Object: object{"a": "b"}}, object{"a": "b"}, true},
		{"the layout of raw JSON is ignored", raw{runtime.RawExtension{Raw: []byte(`{"a":1,"b":2}`)}}, raw{runtime.RawExtension{Raw: []byte(`{ "b": 2, "a": 1 }`)}}, true},

		{"1G is not 1Gi", limit("1G"), limit("1Gi"), false},
		{"a zero limit counts", limit("0"), corev1.ResourceList{}, false},
		{"a pointer to false counts", corev1.SecurityContext{}, corev1.SecurityContext{Privileged: ptr(false)}, false},
		{"a pointer to zero counts", corev1.SecurityContext{}, corev1.SecurityContext{RunAsUser: ptr[int64](0)}, false},
		{"emptyDir counts", corev1.VolumeSource{}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}, false},
		{"an empty label counts", metav1.ObjectMeta{}, metav1.ObjectMeta{Labels: map[string]string{"a": ""}}, false},
		{"an empty list item counts", corev1.PodSpec{}, corev1.PodSpec{Tolerations: []corev1.Toleration{{}}}, false},
		{"the order of a list counts", []string{"a", "b"}, []string{"b", "a"}, false},
		{"a port's name is not a number", intstr.FromString("1"), intstr.FromInt32(1), false},
		{"text cannot pose as structure", []string{`a","b`}, []string{"a", "b"}, false},
		{"an untyped zero counts", object{"a": 0}, object{}, false},
		{"an untyped quantity is text", object{"cpu": "1000m"}, object{"cpu": "1"}, false},
		{"empty raw JSON counts", raw{}, raw{runtime.RawExtension{Raw: []byte(`{}`)}}, false},
		{"large integers are exact", int64(1<<53 + 1), int64(1 << 53), false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			matches, err := templatehash.Matches(hashOf(t, tt.a), tt.b)

			require.NoError(t, err)
			assert.Equal(t, tt.same, matches)
		})
	}
}

func TestATemplateKeepsItsHashThroughTheAPIAndIsNotWrittenTo(t *testing.T) {
	filler := randfill.NewWithSeed(1).NilChance(0.5).NumElements(0, 2).Funcs(
		func(q *resource.Quantity, c randfill.Continue) {
			*q = *resource.NewMilliQuantity(c.Int63n(5)*512000, resource.BinarySI)
		},
		func(*metav1.FieldsV1, randfill.Continue) {},
		func(m *metav1.ObjectMeta, c randfill.Continue) { c.Fill(&m.Labels) },
	)
	seen := map[string]bool{}
	for range 100 {
		var template, stored corev1.PodTemplateSpec
		filler.Fill(&template)
		original := template.DeepCopy()

		hash := hashOf(t, &template)

		require.Equal(t, original, &template)
		encoded, err := json.Marshal(template)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(encoded, &stored))
		require.Equal(t, hash, hashOf(t, stored), "%s", encoded)
		assert.Empty(t, validation.IsValidLabelValue(hash))
		assert.Empty(t, validation.IsDNS1035Label(hash))
		seen[hash] = true
	}
	assert.Len(t, seen, 100)
}

func TestWhatCannotBeHashedIsAnError(t *testing.T) {
	type link struct{ Next *link }
	loop := &link{}
	loop.Next = loop
	type first struct{ Name string }
	type second struct{ Name string }
	type ambiguous struct {
		first
		second
	}

	tests := []struct {
		name     string
		template any
		want     string
	}{
		{"nil", nil, "is nil"},
		{"a nil pointer", (*corev1.PodTemplateSpec)(nil), "*v1.PodTemplateSpec: the template is nil"},
		{"a nil map", object(nil), "is nil"},
		{"a cycle", loop, "refers to itself"},
		{"a function", object{"spec": []any{func() {}}}, "spec: 0: JSON has no form for a func()"},
		{"NaN", math.NaN(), "no number NaN"},
		{"a bad number", json.Number("ten"), `"ten" is not a number`},
		{"a bad map key", map[bool]int{true: 1}, "map key of type bool"},
		{"broken raw JSON", runtime.RawExtension{Raw: []byte("{")}, "RawExtension"},
		{"an ambiguous field", ambiguous{first{"a"}, second{"b"}}, `two fields named "Name"`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			_, err := templatehash.Of(tt.template)
			require.ErrorContains(t, err, tt.want)

			matches, err := templatehash.Matches("v1-0123456789abcdef", tt.template)
			require.ErrorContains(t, err, tt.want)
			assert.False(t, matches)
		})
	}
}

func TestAHashInAnUnknownFormatIsAnErrorNotAMismatch(t *testing.T) {
	for _, hash := range []string{"", "v2-0123456789abcdef", "5d8f7b6c9d", "v1-0123", "v1-0123456X89abcdef"} {
		_, err := templatehash.Matches(hash, corev1.PodSpec{})

		assert.ErrorContains(t, err, fmt.Sprintf("%q: unknown format", hash))
	}
}
