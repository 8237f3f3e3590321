// Package needs finds the defaults that a CRD cannot do without: those whose
// removal would make the API server refuse the CRD, or objects that it accepts
// today.
package needs

import (
	"cmp"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
)

// Needs holds the reasons for which the defaults of one schema must stay.
type Needs struct {
	own       reasons // These keep the default of the schema itself.
	below     reasons // These keep every default inside the schema.
	usedWhole reasons // These are like below, but see [Needs.WholeUse].
}

// reasons holds, for a schema, the first reason that was found.
type reasons map[*crd.Schema]string

// add ignores a schema that is nil, or that has no default in or below it.
func (r reasons) add(s *crd.Schema, reason string) {
	if s != nil && r[s] == "" && (len(s.Children) > 0 || s.Default() != nil) {
		r[s] = reason
	}
}

// above returns the reason of the nearest ancestor of s that has one, or "".
func (r reasons) above(s *crd.Schema) string {
	for ; s.Parent != nil; s = s.Parent {
		if reason := r[s.Parent]; reason != "" {
			return reason
		}
	}
	return ""
}

// Of examines the schema of version.
func Of(version crd.Version) Needs {
	n := Needs{own: reasons{}, below: reasons{}, usedWhole: reasons{}}
	version.Root.Walk(func(s *crd.Schema) {
		for _, key := range s.Node.Get("x-kubernetes-list-map-keys").Children(manifest.List) {
			n.own.add(s.Child(crd.Items()).Member(key.Value.Scalar()), "it is a key of its list (x-kubernetes-list-map-keys)")
		}
		n.addConstraints(s, s.Node, nil)
	})
	for _, path := range version.ReplicasPaths {
		s := version.Root
		for name := range strings.SplitSeq(strings.TrimPrefix(path, "."), ".") {
			s = s.Member(name)
			n.own.add(s, "the scale subresource reads it (specReplicasPath)")
		}
	}
	return n
}

// Reason returns why the default of s must stay, or "".
func (n Needs) Reason(s *crd.Schema) string { return cmp.Or(n.own[s], n.below.above(s)) }

// WholeUse names a CEL rule that uses all of a value that holds s, or returns "".
//
// Such a rule, as in self == oldSelf, needs the default only if stored objects
// may have it already. Without the default, an unchanged manifest would differ
// from those objects. A default that was never released is in neither.
func (n Needs) WholeUse(s *crd.Schema) string { return n.usedWhole.above(s) }

// addConstraints adds what node demands of the value that s describes. node is the
// schema of s, or else is inside the given junctors, such as allOf.
func (n Needs) addConstraints(s *crd.Schema, node *manifest.Node, junctors []string) {
	if s == nil {
		return
	}
	via := ""
	if len(junctors) > 0 {
		via = " (through " + junctors[0] + ")"
	}
	for _, name := range node.Get("required").Children(manifest.List) {
		n.own.add(s.Member(name.Value.Scalar()), "it is required"+via)
	}
	if least := node.Get("minProperties"); least != nil && least.Scalar() != "0" {
		for _, child := range s.Children {
			n.own.add(child, "it counts towards minProperties"+via)
		}
	}
	if len(s.Children) > 0 && node.Get("enum") != nil {
		n.below.add(s, "an enum compares all of "+describe(s))
	}
	if rules := node.Get("x-kubernetes-validations"); rules != nil {
		n.addRules(s, rules)
	}
	for _, junctor := range []string{"allOf", "anyOf", "oneOf"} {
		for _, branch := range node.Get(junctor).Children(manifest.List) {
			n.addConstraints(s, branch.Value, append(junctors, junctor))
		}
	}
	if negated := node.Get("not"); negated != nil {
		n.addConstraints(s, negated, append(junctors, "not"))
	}
	if via == "" {
		return // Outside a junctor, the walk in Of comes to the children.
	}
	// A test of a field passes when the field is absent, so removing a default can
	// only make more tests pass. Under oneOf and not, that can refuse an object.
	inverted := slices.Contains(junctors, "oneOf") || slices.Contains(junctors, "not")
	for _, property := range node.Get("properties").Children(manifest.Map) {
		if inverted {
			n.own.add(s.Member(property.Key), "its value is tested"+via)
		}
		n.addConstraints(s.Member(property.Key), property.Value, junctors)
	}
	n.addConstraints(s.Child(crd.Items()), node.Get("items"), junctors)
}

// addRules adds what the CEL rules on s need.
func (n Needs) addRules(s *crd.Schema, rules *manifest.Node) {
	rule := "a CEL rule on " + describe(s)
	for _, item := range rules.Children(manifest.List) {
		for _, key := range []string{"rule", "messageExpression"} {
			n.addUses(s, rule, scanCEL(item.Value.Get(key).Scalar(), s))
		}
	}
}

func (n Needs) addUses(self *crd.Schema, rule string, uses celUses) {
	for _, field := range uses.read {
		n.own.add(field, rule+" reads it")
	}
	if uses.malformed {
		n.own.add(self, rule+" may read it")
		n.below.add(self, rule+" may read it")
	}
	for _, value := range uses.whole {
		n.usedWhole.add(value, rule+" uses all of "+describe(value))
		if len(uses.untraced) == 0 {
			continue
		}
		// Selecting an absent field is an error in CEL, so a field that the rule
		// may select needs its default whether or not that was released.
		value.Walk(func(field *crd.Schema) {
			if name, isField := field.Step.FieldName(); isField && slices.Contains(uses.untraced, name) {
				n.own.add(field, rule+" may read it")
			}
		})
	}
}

func describe(s *crd.Schema) string {
	if s.Parent == nil {
		return "the resource"
	}
	return s.Path().String()
}
