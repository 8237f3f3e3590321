package kinds

import (
	"cmp"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
)

// selectableField is a field that a selector may name.
type selectableField struct {
	path    string // where the value is, if that is not the field's name
	omitted string // what an object that omits the field is taken to have
}

// selectableFields has what each built-in resource offers besides its name and namespace.
var selectableFields = map[string]map[string]selectableField{
	"pods": {
		"spec.nodeName": {}, "spec.restartPolicy": {}, "spec.schedulerName": {}, "spec.serviceAccountName": {},
		"spec.hostNetwork": {omitted: "false"}, "status.phase": {}, "status.podIP": {}, "status.nominatedNodeName": {},
	},
	"events": {
		"involvedObject.kind": {}, "involvedObject.namespace": {}, "involvedObject.name": {}, "involvedObject.uid": {},
		"involvedObject.apiVersion": {}, "involvedObject.resourceVersion": {}, "involvedObject.fieldPath": {},
		"reason": {}, "reportingComponent": {}, "source": {path: "source.component"}, "type": {},
	},
	"events.events.k8s.io": {
		"regarding.kind": {}, "regarding.namespace": {}, "regarding.name": {}, "regarding.uid": {},
		"regarding.apiVersion": {}, "regarding.resourceVersion": {}, "regarding.fieldPath": {},
		"reason": {}, "reportingController": {}, "type": {},
	},
	"namespaces":             {"status.phase": {}},
	"nodes":                  {"spec.unschedulable": {omitted: "false"}},
	"replicationcontrollers": {"status.replicas": {omitted: "0"}},
	"secrets":                {"type": {}},
	"services":               {"spec.clusterIP": {}, "spec.type": {}},
	"jobs.batch":             {"status.successful": {path: "status.succeeded", omitted: "0"}},

	"certificatesigningrequests.certificates.k8s.io": {"spec.signerName": {}},
	"clustertrustbundles.certificates.k8s.io":        {"spec.signerName": {}},
	"podcertificaterequests.certificates.k8s.io":     {"spec.signerName": {}, "spec.podName": {}, "spec.nodeName": {}},
	"resourceslices.resource.k8s.io":                 {"spec.nodeName": {}, "spec.driver": {}},
}

// CheckSelector refuses a selector on a field that the kind does not offer.
func (k *Kind) CheckSelector(selector fields.Selector) error {
	for _, requirement := range selector.Requirements() {
		if _, ok := k.selectable[requirement.Field]; !ok && requirement.Field != "metadata.name" && requirement.Field != "metadata.namespace" {
			return apierrors.NewBadRequest("field label not supported: " + requirement.Field)
		}
	}
	return nil
}

// Fields returns the fields of an object as a selector sees them. A name that
// the kind does not offer is read as a path.
func (k *Kind) Fields(content map[string]any) fields.Fields { return objectFields{k, content} }

type objectFields struct {
	kind    *Kind
	content map[string]any
}

func (f objectFields) Has(name string) bool { return f.Get(name) != "" }

func (f objectFields) Get(name string) string {
	field := f.kind.selectable[name]
	if value, _, _ := unstructured.NestedFieldNoCopy(f.content, strings.Split(cmp.Or(field.path, name), ".")...); value != nil {
		return fmt.Sprint(value)
	}
	return field.omitted
}
