// Package endstate compares the objects with which two runs of a controller
// ended, and leaves out what may differ although the controller is right.
package endstate

import (
	"cmp"
	"regexp"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/cache"
)

// ID names an object in the same way in every run. Objects whose names were
// generated from one prefix share an ID, whose Name ends in "*".
type ID struct {
	Resource schema.GroupResource
	Name     string // "namespace/name", or "name"
}

func (id ID) String() string { return id.Resource.Resource + " " + id.Name }

func compareIDs(a, b ID) int {
	return cmp.Or(cmp.Compare(a.String(), b.String()), cmp.Compare(a.Resource.Group, b.Resource.Group))
}

// State holds the objects at the end of one run.
type State struct {
	names  Masker
	counts map[ID]int
	fields map[ID]fields
}

// New returns an empty State for the run whose generated names are in names.
func New(names Masker) *State { return &State{names, map[ID]int{}, map[ID]fields{}} }

// Add adds an object, and keeps no reference to it.
func (s *State) Add(resource schema.GroupResource, obj *unstructured.Unstructured) {
	id, own := s.names.ID(resource, cache.MetaObjectToName(obj).String()), fields{}
	own.add("", obj.Object, s.names.mask)
	if s.counts[id]++; s.fields[id] == nil {
		s.fields[id] = fields{}
	}
	for path, values := range own {
		switch {
		case path == "status.observedGeneration":
			// How many generations it took is chance, but the last one must have been seen.
			values = []string{"up to date"}
			if observed, ok, _ := unstructured.NestedInt64(obj.Object, "status", "observedGeneration"); ok && observed < obj.GetGeneration() {
				values = []string{"behind the generation"}
			}
		case versionPattern.MatchString(string(path)):
			continue
		}
		for _, value := range values {
			s.fields[id].insert(path, value)
		}
	}
}

// versionPattern finds the fields into which a controller copies a generation or a resourceVersion.
var versionPattern = regexp.MustCompile(`([./-]g|G)eneration\]?$|(?i:resource-?version)\]?$`)
