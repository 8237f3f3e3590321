package schemadefaults_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

func TestDetectionRemovesUpstreamDefaultsAndLeavesTheOperators(t *testing.T) {
	withProperties := func(names ...string) object {
		schema := object{}
		for _, name := range names {
			field(schema, name)
		}
		return schema
	}

	// Each schema is embedded as spec.x, and given a default at each path, with a
	// value that Kubernetes does not have. Those in upstream go, those in reported
	// stay and have a finding, and those in own have none.
	tests := []struct {
		name                    string
		schema                  object
		upstream, reported, own []string
	}{
		{"a pod template, with fields from a newer Kubernetes", schemaOf[corev1.PodTemplateSpec](),
			[]string{".spec.dnsPolicy", ".spec.containers[].future.mode", ".spec.containers[].ports[].protocol"}, nil, []string{""}},
		{"an inlined pod spec", schemaOf[corev1.PodSpec](), []string{".dnsPolicy", ".volumes[].future"}, nil, []string{"", ".mode", ".tuning.level"}},
		{"a job template", schemaOf[batchv1.JobTemplateSpec](), []string{".spec.template.spec.future"}, []string{".spec.backoffLimit"}, []string{""}},
		{"a cron job spec", schemaOf[batchv1.CronJobSpec](), []string{".jobTemplate.spec.suspend"}, []string{".suspend"}, []string{".mode"}},
		{"a deployment spec", schemaOf[appsv1.DeploymentSpec](), []string{".strategy.type"}, []string{".replicas"}, []string{".mode"}},
		{"a stateful set spec", schemaOf[appsv1.StatefulSetSpec](), []string{".ordinals.start"}, []string{".podManagementPolicy"}, []string{".mode"}},
		{"a daemon set spec", schemaOf[appsv1.DaemonSetSpec](), []string{".updateStrategy.type"}, []string{".minReadySeconds"}, []string{".replicas"}},
		{"containers in a map", schemaOf[map[string]corev1.Container](),
			[]string{"{}.ports[].protocol"}, []string{"{}.imagePullPolicy"}, []string{"", "{}", "{}.enabled"}},
		{"volumes", schemaOf[[]corev1.Volume](), []string{"[].rbd.pool"}, []string{"[].name"}, []string{""}},
		{"a volume source", schemaOf[corev1.VolumeSource](), []string{".configMap.name"}, nil, []string{".mountPath"}},
		{"a config map volume", schemaOf[corev1.ConfigMapVolumeSource](), []string{".items[].mode"}, []string{".name"}, []string{""}},
		{"a CSI volume", schemaOf[corev1.CSIVolumeSource](), []string{".nodePublishSecretRef.name"}, nil, []string{""}},
		{"a projected volume", schemaOf[corev1.ProjectedVolumeSource](), []string{".sources[].secret.name"}, nil, []string{""}},
		{"a persistent volume", schemaOf[corev1.PersistentVolume](), []string{".spec.rbd.pool"}, nil, []string{""}},
		{"a service", schemaOf[corev1.Service](), []string{".spec.ports[].protocol"}, []string{".spec.type"}, []string{""}},
		{"env vars", schemaOf[[]corev1.EnvVar](), []string{"[].valueFrom.secretKeyRef.name"}, []string{"[].value"}, []string{""}},
		{"an env var source", schemaOf[corev1.EnvVarSource](), []string{".secretKeyRef.name"}, nil, []string{""}},
		{"env sources", schemaOf[[]corev1.EnvFromSource](), []string{"[].secretRef.name"}, nil, []string{""}},
		{"a probe", schemaOf[corev1.Probe](), []string{".grpc.service"}, []string{".timeoutSeconds"}, []string{".enabled"}},
		{"a container port", schemaOf[corev1.ContainerPort](), nil, []string{".protocol"}, []string{""}},
		{"a service port", schemaOf[corev1.ServicePort](), nil, []string{".protocol", ".targetPort"}, []string{""}},
		{"a claim", schemaOf[corev1.PersistentVolumeClaim](), []string{".spec.dataSource.kind"}, []string{".spec.volumeMode"}, []string{""}},
		{"the operator's own workload around a template", object{"properties": object{
			"template": schemaOf[corev1.PodTemplateSpec](), "selector": object{}, "strategy": object{}, "paused": object{},
		}}, []string{".template.spec.dnsPolicy"}, nil, []string{".replicas", ".strategy.type", ".template"}},
		{"a look-alike of a container", withProperties("name", "image", "command", "env", "resources"), nil, nil, []string{".image"}},
		{"a look-alike of an env var", withProperties("name", "value", "valueFrom.secretKeyRef"), nil, nil, []string{".value"}},
		{"a look-alike of a port", withProperties("name", "port", "protocol"), nil, nil, []string{".protocol"}},
		{"identifying fields without half of the rest", withProperties("containers", "volumes", "nodeSelector", "tolerations"), nil, nil, []string{".restartPolicy"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			setDefaults := func(paths []string, value string) (full []string) {
				for _, path := range paths {
					field(tt.schema, path)["default"] = value
					full = append(full, "spec.x"+path)
				}
				return full
			}
			removed, kept := setDefaults(tt.upstream, "upstream"), setDefaults(tt.reported, "reported")
			setDefaults(tt.own, "own")

			out, findings := strip(t, widgetOf(t, object{"properties": object{"x": tt.schema}}), schemadefaults.Options{})

			assert.ElementsMatch(t, removed, pathsOf(findings, true))
			assert.ElementsMatch(t, kept, pathsOf(findings, false))
			assert.Equal(t, len(tt.own), strings.Count(out, "default: own"))
		})
	}
}

func TestAPartOnItsOwnLosesOnlyTheValuesThatKubernetesHas(t *testing.T) {
	spec := schemaOf[corev1.PodSpec]() // The parts stand beside an inlined pod spec, not in it.
	maps.Copy(spec["properties"].(object), object{
		"tcp": schemaOf[corev1.ServicePort](), "udp": schemaOf[corev1.ServicePort](), "metrics": schemaOf[corev1.ContainerPort](),
		"unnamed": schemaOf[corev1.ConfigMapVolumeSource](), "named": schemaOf[corev1.ConfigMapVolumeSource](),
	})
	for path, value := range map[string]string{
		"tcp.protocol": "TCP", "tcp.name": "TCP", "udp.protocol": "UDP", "metrics.protocol": "TCP", "unnamed.name": "", "named.name": "settings",
	} {
		field(spec, path)["default"] = value
	}
	in := widgetOf(t, spec)

	_, findings := strip(t, in, schemadefaults.Options{})
	_, byPath := strip(t, in, paths("spec.udp"))

	assert.Equal(t, []string{"spec.metrics.protocol", "spec.tcp.protocol", "spec.unnamed.name"}, pathsOf(findings, true))
	assert.Equal(t, []string{"spec.named.name", "spec.tcp.name", "spec.udp.protocol"}, pathsOf(findings, false))
	assert.Contains(t, fates(t, findings)["spec.udp.protocol"], "taken for the operator's")
	assert.Equal(t, []string{"spec.udp.protocol"}, pathsOf(byPath, true))
}

func TestALooseReferenceLosesItsEmptyName(t *testing.T) {
	const name = "name: {default: ''}"
	tests := []struct {
		name, schema string
		removed      []string
	}{
		{"a LocalObjectReference", "{properties: {" + name + "}}", []string{"spec.x.name"}},
		{"a list of them", "{items: {properties: {" + name + "}}}", []string{"spec.x[].name"}},
		{"a key selector", "{properties: {key: {}, optional: {}, " + name + "}}", []string{"spec.x.name"}},
		{"an inlined selector, but not its neighbours", "{properties: {key: {default: ''}, optional: {}, mode: {default: ''}, " + name + "}}", []string{"spec.x.name"}},
		{"an inlined reference", "{x-kubernetes-map-type: atomic, properties: {generate: {}, " + name + "}}", []string{"spec.x.name"}},
		{"not the operator's own name for it", "{properties: {key: {}, optional: {}, name: {default: tls}}}", nil},
		{"not the operator's own type", "{properties: {replicas: {}, " + name + "}}", nil},
		{"not metadata", "{properties: {metadata: {properties: {" + name + "}}}}", nil},
		{"not a list's key", "{x-kubernetes-list-map-keys: [name], items: {properties: {" + name + "}}}", nil},
		{"not a required name", "{required: [name], properties: {" + name + "}}", nil},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			in := widget("properties: {x: " + tt.schema + "}")

			_, findings := strip(t, in, schemadefaults.Options{})
			released, _ := strip(t, in, schemadefaults.Options{Baseline: []byte(in)})

			assert.Equal(t, tt.removed, pathsOf(findings, true))
			assert.Equal(t, in, released, "a released name stays")
		})
	}
	_, findings := strip(t, widget("properties: {"+name+"}"), schemadefaults.Options{})
	assert.Empty(t, findings, "the resource's own spec is no reference")
}

func TestAnUnknownFieldInATemplateKeepsItsDefaultAndIsReported(t *testing.T) {
	template := schemaOf[corev1.PodTemplateSpec]()
	field(template, "spec")["properties"].(object)["proxy"] = schemaOf[corev1.Container]()
	field(template, "spec.proxy.image")["default"] = "proxy"
	field(template, "spec.concurrency")["default"] = 1

	_, findings := strip(t, widgetOf(t, object{"properties": object{"template": template}}), schemadefaults.Options{})

	assert.Equal(t, []string{"spec.template.spec.proxy.image"}, pathsOf(findings, true))
	assert.Contains(t, fates(t, findings)["spec.template.spec.concurrency"], "may be the operator's")
}

func TestAResourceWhoseSpecInlinesAPodSpecIsNoTemplate(t *testing.T) {
	spec := schemaOf[corev1.PodSpec]()
	field(spec, "dnsPolicy")["default"] = "ClusterFirst"
	field(spec, "replicas")["default"] = 1

	_, findings := strip(t, widgetOf(t, spec), schemadefaults.Options{})

	assert.Equal(t, map[string]string{"spec.dnsPolicy": ""}, fates(t, findings))
}

func TestPathsSelectAFieldAndAllBelowIt(t *testing.T) {
	spec := object{"properties": object{"probe": schemaOf[corev1.Probe]()}}
	all := []string{"spec.a", "spec.a.b", `spec."example.com/x"`, "spec.groups[].a", "spec.probe.grpc.service", "spec.roles{}[].a"}
	for _, path := range all {
		field(spec, strings.TrimPrefix(path, "spec"))["default"] = 1
	}
	in := widgetOf(t, spec) + "---\n" + strings.ReplaceAll(widget("properties: {z: {default: 1}}\n"), "widgets", "gadgets")

	tests := []struct {
		name          string
		opts          schemadefaults.Options
		removed, kept []string
	}{
		{"a path turns detection off", paths("spec.a"), all[:2], nil},
		{"overlapping paths report a default once", paths("spec.a", "spec.a.b"), all[:2], nil},
		{"lists and maps", paths("spec.groups[].a", "spec.roles{}[]"), []string{all[3], all[5]}, nil},
		{"a quoted name", paths(all[2]), all[2:3], nil},
		{"JSONPath habits and stray spaces", paths(" .spec.groups[*].a "), all[3:4], nil},
		{"a field that only one CRD has", paths("spec.z"), []string{"spec.z"}, nil},
		{"a CRD prefix", paths("gadgets.example.com:spec"), []string{"spec.z"}, nil},
		{"a version prefix and the root", paths("widgets.example.com/v1:."), all, nil},
		{"Keep wins over a path", schemadefaults.Options{Paths: []string{"spec.a"}, Keep: []string{"spec.a.b"}}, all[:1], all[1:2]},
		{"Keep wins over detection", schemadefaults.Options{Keep: []string{"spec"}}, nil, all[4:5]},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			out, findings := strip(t, in, tt.opts)

			assert.ElementsMatch(t, tt.removed, pathsOf(findings, true))
			assert.ElementsMatch(t, tt.kept, pathsOf(findings, false))
			requireOnlyReportedDefaultsWent(t, []byte(in), []byte(out), findings)
		})
	}
}

func TestANeededDefaultStillGivesItsReleasedValue(t *testing.T) {
	const spec = "{required: [a], properties: {a: {default: 1}}}"
	released := widget(strings.Replace(spec, "1", "2", 1))

	_, findings := strip(t, widget(spec), schemadefaults.Options{Paths: []string{"spec"}, Baseline: []byte(released)})

	assert.Equal(t, map[string]string{"spec.a": "it is required, and it is in the baseline, with the value 2"}, fates(t, findings))
}

func TestABaselineKeepsReleasedDefaults(t *testing.T) {
	released := widget("properties: {same: {default: {a: 1.0, b: x}}, changed: {default: old}, new: {}}\n")
	next := widget("properties: {same: {default: {b: x, a: 1}}, changed: {default: new}, new: {default: 1}}\n")
	allGo := map[string]string{"spec.same": "", "spec.changed": "", "spec.new": ""}
	releasedStay := map[string]string{
		"spec.same":    "it is in the baseline",
		"spec.changed": `it is in the baseline, with the value "old"`,
		"spec.new":     "",
	}

	tests := []struct {
		name, baseline string
		want           map[string]string
	}{
		{"only new defaults go", released, releasedStay},
		{"its syntax does not matter", toJSON(t, released, ""), releasedStay},
		{"a common v1beta1 schema serves each version", strings.Replace(released, "- name: v1\n    schema:", "- name: v0\n  - name: v1\n  validation:", 1), releasedStay},
		{"another CRD does not count", strings.Replace(released, "widgets", "gadgets", 1), allGo},
		{"another version does not count", strings.Replace(released, "name: v1", "name: v2", 1), allGo},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			_, findings := strip(t, next, schemadefaults.Options{Paths: []string{"spec"}, Baseline: []byte(tt.baseline)})

			assert.Equal(t, tt.want, fates(t, findings))
		})
	}
}
