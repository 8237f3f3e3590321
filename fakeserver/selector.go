package fakeserver

import (
	"cmp"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// sees returns an object in the version of a list or a watch, or nil if that
// does not select it or the object is nil.
func (req *request) sees(o *object) (*object, error) {
	if o == nil || req.Name.Namespace != metav1.NamespaceAll && req.Name.Namespace != o.GetNamespace() ||
		!req.Labels.Empty() && !req.Labels.Matches(labels.Set(o.GetLabels())) {
		return nil, nil
	}
	o, err := o.as(req.kind)
	if err != nil || !req.Fields.Matches(o.kind.Fields(o.Object)) {
		return nil, err
	}
	return o, nil
}

// selectFrom returns the objects that the request sees, in the order of their names.
func (req *request) selectFrom(objects map[objectName]*object) (selected []*object, _ error) {
	for _, name := range sortedNames(objects) {
		o, err := req.sees(objects[name])
		if err != nil {
			return nil, err
		}
		if o != nil {
			selected = append(selected, o)
		}
	}
	return selected, nil
}

func sortedNames[V any](objects map[objectName]V) []objectName {
	return slices.SortedFunc(maps.Keys(objects), compareNames)
}

func compareNames(a, b objectName) int {
	return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
}
