package schemadefaults_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

func TestADefaultThatTheSchemaNeedsStays(t *testing.T) {
	const nested = "properties: {a: {properties: {needed: {default: 1}, free: {default: 1}}}}\n"
	var many strings.Builder
	for i := range 100 {
		fmt.Fprintf(&many, "p%d: {}, ", i)
	}
	tests := []struct{ name, spec, reason string }{
		{"a list key", "x-kubernetes-list-map-keys: [needed]\nitems: {properties: {needed: {default: 1}, free: {default: 1}}}\n", "key of its list"},
		{"required", "required: [needed]\nproperties: {needed: {default: {}, properties: {free: {default: 1}}}}\n", "it is required"},
		{"required through allOf", nested + "allOf: [{properties: {a: {required: [needed]}}}]\n", "required (through allOf)"},
		{"required through anyOf", nested + "anyOf: [{}, {properties: {a: {required: [needed]}}}]\n", "required (through anyOf)"},
		{"required in items through oneOf", "items: {properties: {needed: {default: 1}, free: {default: 1}}}\noneOf: [{items: {required: [needed]}}]\n", "required (through oneOf)"},
		{"required through not", nested + "not: {not: {properties: {a: {required: [needed]}}}}\n", "required (through not)"},
		{"a choice between values", nested + "oneOf: [{properties: {a: {properties: {needed: {enum: [1]}}}}}, {}]\nanyOf: [{properties: {a: {properties: {free: {enum: [1]}}}}}]\n", "tested (through oneOf)"},
		{"required among many", "required: [needed]\nproperties: {" + many.String() + "needed: {default: 1}, free: {default: 1}}\n", "it is required"},
		{"minProperties", "minProperties: 1\nproperties: {needed: {default: {}, minProperties: 0, properties: {free: {default: 1}}}}\n", "minProperties"},
		{"an enum of objects", "properties: {a: {enum: [{needed: 1}], properties: {needed: {default: 1}}}, free: {enum: [1], default: 1}}\n", "an enum compares all of spec.a"},
		{"a CEL rule", nested + "x-kubernetes-validations: [{rule: self.a.needed > 0}]\n", "a CEL rule on spec reads it"},
		{"the reason does not depend on the order of keys", "x-kubernetes-validations: [{rule: self.needed > 0}]\nrequired: [needed]\nproperties: {needed: {default: 1}, free: {default: 1}}\n", "it is required"},
		{"a CEL message", nested + "x-kubernetes-validations: [{rule: 'true', messageExpression: self.a.needed}]\n", "a CEL rule on spec reads it"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			_, findings := strip(t, widget(tt.spec), paths("spec"))

			assert.Len(t, findings, 2)
			for path, reason := range fates(t, findings) {
				if strings.HasSuffix(path, "needed") {
					assert.Contains(t, reason, tt.reason)
				} else {
					assert.Empty(t, reason, path)
				}
			}
		})
	}
}

func TestTheScaleSubresourceKeepsItsReplicasAndTheirParents(t *testing.T) {
	schema := widget("properties: {a: {default: {}, properties: {replicas: {default: 1}, free: {default: 1}}}}\n")
	for _, indent := range []string{"    ", "  "} { // for one version, and for all as in v1beta1
		_, findings := strip(t, schema+indent+"subresources: {scale: {specReplicasPath: .spec.a.replicas}}\n", paths("spec"))

		assert.Equal(t, []string{"spec.a", "spec.a.replicas"}, pathsOf(findings, false))
		assert.Equal(t, []string{"spec.a.free"}, pathsOf(findings, true))
	}
}

// ruleFields are the fields of spec that have a default in withRule.
const ruleFields = "a obj obj.a obj.b list[].a list[].b map{}.a map{}.b x-y namespace"

func withRule(t *testing.T, rule string) string {
	t.Helper()
	spec := object{"x-kubernetes-validations": []any{object{"rule": rule}}}
	for path := range strings.FieldsSeq(ruleFields) {
		field(spec, path)["default"] = 1
	}
	return widgetOf(t, spec)
}

// rules are CEL rules on spec and the defaults that they need. They seed the
// fuzz test too.
func rules() []struct{ rule, needs string } {
	return []struct{ rule, needs string }{
		{"self.a > 0", "a"},
		{"oldSelf . a // self.obj\n > 0", "a"},
		{"self == oldSelf", ruleFields},
		{"self.obj == oldSelf.obj", "obj obj.a obj.b"},
		{"self.obj.a == oldSelf.obj.a", "obj obj.a"},
		{"has(self.obj)", "obj"},
		{"!has(self.obj.b)", "obj obj.b"},
		{"self.?obj.?a.orValue(self.a) > 0", "a obj obj.a"},
		{"oldSelf.hasValue() && oldSelf.value().a > 0", "a"},
		{"self.?obj.optMap(o, o.a).hasValue()", "obj obj.a obj.b"},
		{"size(self.list) > 0 && self.map.size() < 3", ""},
		{"size(self.list + oldSelf.list) > 0", "list[].a list[].b"},
		{"self.list[self.a].b > 0", "a list[].b"},
		{"self.list[0] == self.list[1]", "list[].a list[].b"},
		{"self.list.all(x, x.a > 0)", "list[].a"},
		{"self.list.all(x, self.list.exists_one(y, x == y))", "list[].a list[].b"},
		{"self.list.all(x, oldSelf.map.all(x, x != '') && x.b > 0)", "list[].b"},
		{"self.list.all(i, x, x.b > i)", "list[].b"},
		{"self.list.filter(x, x.a > 0).all(y, y.b > 0)", "list[].a list[].b"},
		{"self.list.filter(x, x.a > 0).size() == 1", "list[].a"},
		{"self.list.map(x, x.a).sum() > 0", "list[].a"},
		{"self.list.map(x, true, x.b).sum() > 0", "list[].b"},
		{"self.list.map(x, x)[0].a > 0", "list[].a list[].b"},
		{"self.list.someFutureFunction()", "list[].a list[].b"},
		{"self.obj in self.list", "obj obj.a obj.b list[].a list[].b"},
		{"'k' in self.map", ""},
		{"self.map.all(k, self.map[k].a > 0)", "map{}.a"},
		{"self.map.all(k, v, v.b > 0)", "map{}.b"},
		{"self.map.key.a > 0", "map{}.a"},
		{"(true ? self.obj : oldSelf.obj).a > 0", "obj obj.a obj.b"},
		{"true ? .self.a > 0 : false", "a"},
		{"self.x__dash__y > 0 && self.__namespace__ > 0", "x-y namespace"},
		{"self.`x-y` > 0", "x-y"},
		{`'self.obj' != "\" self" && '''it's self''' != r'\' && self.a > 0`, "a"},
		{"{'self': 1}.self == 1", ""},
		{"self.a > 'unclosed", ruleFields},
		{"(self.a > 0", ruleFields},
		{strings.Repeat("(", 300) + "true" + strings.Repeat(")", 300), ruleFields},
	}
}

func TestACELRuleKeepsWhatItMayRead(t *testing.T) {
	for _, tt := range rules() {
		t.Run(tt.rule[:min(len(tt.rule), 60)], func(t *testing.T) {
			var want []string
			for path := range strings.FieldsSeq(tt.needs) {
				want = append(want, "spec."+path)
			}

			_, findings := strip(t, withRule(t, tt.rule), paths("spec"))

			assert.ElementsMatch(t, want, pathsOf(findings, false))
		})
	}
}

func TestANewRuleOnAWholeValueBringsNoStrippedDefaultBack(t *testing.T) {
	released := widget("properties: {obj: {properties: {a: {default: 1}, b: {}}}}\n")
	tests := []struct {
		name, rule, baseline string
		kept                 []string
	}{
		{"only what was released stays", "self == oldSelf", released, []string{"spec.obj.a"}},
		{"another released version counts", "self == oldSelf", strings.Replace(released, "name: v1", "name: v1beta1", 1), []string{"spec.obj.a"}},
		{"another CRD does not", "self == oldSelf", strings.Replace(released, "widgets", "gadgets", 1), nil},
		{"a field that the rule reads stays", "self == oldSelf || self.obj.b > 0", released, []string{"spec.obj", "spec.obj.a", "spec.obj.b"}},
		{"so does one that it may read", "self.?obj.optMap(o, o.b).hasValue()", released, []string{"spec.obj", "spec.obj.a", "spec.obj.b"}},
		{"a name below a field that has no schema is not one of those", "self == oldSelf || self.metadata.?labels.b == ''", released, []string{"spec.obj.a"}},
		{"a macro on such a field is still scanned", "self == oldSelf || self.metadata.labels.all(k, self.obj.b > 0)", released, []string{"spec.obj", "spec.obj.a", "spec.obj.b"}},
		{"a function is no field", "(self.obj).b()", released, []string{"spec.obj", "spec.obj.a"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			_, findings := strip(t, withRule(t, tt.rule), schemadefaults.Options{Paths: []string{"spec"}, Baseline: []byte(tt.baseline)})

			assert.Equal(t, tt.kept, pathsOf(findings, false))
		})
	}
}
