// Package needs finds the defaults that a CRD cannot do without: those whose
// removal would make the API server refuse the CRD, or objects that it accepts
// today.
package needs

import (
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// Needs holds the reasons for which the defaults of one schema must stay.
type Needs struct {
	own   map[*crd.Schema]string // for the default of the schema itself
	below map[*crd.Schema]string // for every default inside it
}

// Of examines the schema of version.
func Of(version crd.Version) Needs {
	n := Needs{own: map[*crd.Schema]string{}, below: map[*crd.Schema]string{}}
	version.Root.Walk(func(s *crd.Schema) {
		for _, key := range s.Node.Get("x-kubernetes-list-map-keys").Children(manifest.List) {
			note(n.own, s.Child(crd.Items()).Member(key.Value.Scalar()), "it is a key of its list (x-kubernetes-list-map-keys)")
		}
		n.constraints(s, s.Node, nil)
	})
	for _, path := range version.ReplicasPaths {
		s := version.Root
		for name := range strings.SplitSeq(strings.TrimPrefix(path, "."), ".") {
			s = s.Member(name)
			note(n.own, s, "the scale subresource reads it (specReplicasPath)")
		}
	}
	return n
}

// Reason returns why the default of s must stay, or "".
func (n Needs) Reason(s *crd.Schema) string {
	reason := n.own[s]
	for ; reason == "" && s.Parent != nil; s = s.Parent {
		reason = n.below[s.Parent]
	}
	return reason
}

func note(reasons map[*crd.Schema]string, s *crd.Schema, reason string) {
	if s != nil && reasons[s] == "" && (len(s.Children) > 0 || s.Default() != nil) {
		reasons[s] = reason
	}
}

// constraints notes what node demands of the value that s describes. node is the
// schema of s, or else is inside the given junctors, such as allOf.
func (n Needs) constraints(s *crd.Schema, node *manifest.Node, junctors []string) {
	if s == nil {
		return
	}
	via := ""
	if len(junctors) > 0 {
		via = " (through " + junctors[0] + ")"
	}
	for _, name := range node.Get("required").Children(manifest.List) {
		note(n.own, s.Member(name.Value.Scalar()), "it is required"+via)
	}
	if least := node.Get("minProperties"); least != nil && least.Scalar() != "0" {
		for _, child := range s.Children {
			note(n.own, child, "it counts towards minProperties"+via)
		}
	}
	if len(s.Children) > 0 && node.Get("enum") != nil {
		note(n.below, s, "an enum compares all of "+describe(s))
	}
	if rules := node.Get("x-kubernetes-validations"); rules != nil {
		n.rules(s, rules)
	}
	for _, junctor := range []string{"allOf", "anyOf", "oneOf"} {
		for _, branch := range node.Get(junctor).Children(manifest.List) {
			n.constraints(s, branch.Value, append(junctors, junctor))
		}
	}
	if negated := node.Get("not"); negated != nil {
		n.constraints(s, negated, append(junctors, "not"))
	}
	if via == "" {
		return // the walk comes to the children by itself
	}
	// A test of a field passes when the field is absent, and these two can fail
	// because a test passes.
	inverted := slices.Contains(junctors, "oneOf") || slices.Contains(junctors, "not")
	for _, property := range node.Get("properties").Children(manifest.Map) {
		if inverted {
			note(n.own, s.Member(property.Key), "its value is tested"+via)
		}
		n.constraints(s.Member(property.Key), property.Value, junctors)
	}
	n.constraints(s.Child(crd.Items()), node.Get("items"), junctors)
}

func (n Needs) rules(s *crd.Schema, rules *manifest.Node) {
	rule := "a CEL rule on " + describe(s)
	reads := rule + " reads it"
	for _, item := range rules.Children(manifest.List) {
		for _, key := range []string{"rule", "messageExpression"} {
			scanCEL(item.Value.Get(key).Scalar(), s, func(used *crd.Schema, whole bool) {
				note(n.own, used, reads)
				if whole && len(used.Children) > 0 && n.below[used] == "" {
					n.below[used] = rule + " uses all of " + describe(used)
				}
			})
		}
	}
}

func describe(s *crd.Schema) string {
	if s.Parent == nil {
		return "the resource"
	}
	return s.Path().String()
}
