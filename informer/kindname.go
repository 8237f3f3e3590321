package informer

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
)

const wildcard = "*"

var versionPrefix = regexp.MustCompile(`^v\d+((alpha|beta)\d+)?(\.|$)`)

// fold returns the form in which kind names are compared.
func fold(kind schema.GroupKind) schema.GroupKind {
	return schema.GroupKind{
		Group: strings.ToLower(strings.TrimSpace(kind.Group)),
		Kind:  strings.ToLower(strings.TrimSpace(kind.Kind)),
	}
}

// covers reports whether a name from the settings applies to kind.
func covers(name, kind schema.GroupKind) bool {
	name, kind = fold(name), fold(kind)
	return name.Group == kind.Group && (name.Kind == kind.Kind || name.Kind == wildcard)
}

// sortedNames gives messages a fixed order.
func sortedNames[V any](settings map[schema.GroupKind]V) []schema.GroupKind {
	return slices.SortedFunc(maps.Keys(settings), func(a, b schema.GroupKind) int {
		return strings.Compare(a.String(), b.String())
	})
}

// lookUp returns the entry for kind, however its name is spelled.
func lookUp[V any](settings map[schema.GroupKind]V, kind schema.GroupKind) (V, bool) {
	value, ok := settings[kind]
	if ok {
		return value, true
	}
	for _, name := range sortedNames(settings) {
		if fold(name) == fold(kind) {
			return settings[name], true
		}
	}
	return value, false
}

// checkSyntax refuses a name that no cluster could serve.
func checkSyntax(name schema.GroupKind) error {
	name = fold(name)
	switch {
	case name == schema.GroupKind{Kind: wildcard}:
		return errors.New(`a bare "*" names no group; use *.example.com for a group, or the default for everything`)
	case strings.Contains(name.Kind, "."):
		return errors.New("the Kind holds a dot; put the group in the Group field")
	case name.Kind != wildcard && len(validation.IsDNS1035Label(name.Kind)) > 0,
		name.Group != "" && len(validation.IsDNS1123Subdomain(name.Group)) > 0:
		return errors.New("it is not a kind and group like Pod or Deployment.apps, which have no version")
	}
	return nil
}

// catalog is the kinds in a scheme that an informer could watch, by Go type.
type catalog map[reflect.Type][]schema.GroupKind

func catalogOf(scheme *runtime.Scheme) catalog {
	c := catalog{}
	for gvk, t := range scheme.AllKnownTypes() {
		if gvk.Version != runtime.APIVersionInternal && reflect.PointerTo(t).Implements(reflect.TypeFor[metav1.Object]()) {
			c[t] = append(c[t], gvk.GroupKind())
		}
	}
	return c
}

func (c catalog) find(match func(schema.GroupKind) bool) []string {
	found := sets.Set[string]{}
	for _, kinds := range c {
		for _, kind := range kinds {
			if match(kind) {
				found.Insert(kind.String())
			}
		}
	}
	return sets.List(found)
}

func (c catalog) has(name schema.GroupKind) bool {
	return len(c.find(func(kind schema.GroupKind) bool { return covers(name, kind) })) > 0
}

// check refuses a malformed name, and one that is a slip for a kind in the
// catalog. Any other unknown name may be meant for a dynamic informer.
func (c catalog) check(name schema.GroupKind) error {
	if err := checkSyntax(name); err != nil || c.has(name) {
		return err
	}
	name = fold(name)
	group := versionPrefix.ReplaceAllString(name.Group, "")
	// A custom resource's group has a dot, so a name without one means a built-in kind.
	builtIn := !strings.Contains(group, ".") && name.Kind != wildcard

	meant := c.find(func(kind schema.GroupKind) bool { return kind.Group == group && resembles(name.Kind, kind) })
	if len(meant) == 0 && builtIn {
		meant = c.find(func(kind schema.GroupKind) bool { return resembles(name.Kind, kind) })
	}
	if len(meant) == 0 || isCoreKind(name) {
		return nil
	}
	return fmt.Errorf("there is no such kind; did you mean %s?", strings.Join(meant, " or "))
}

// isCoreKind tells Service, meant for a dynamic informer, from a slip for some
// Service.example.com in a scheme that lacks the core group.
func isCoreKind(name schema.GroupKind) bool {
	core := runtime.NewScheme()
	return corev1.AddToScheme(core) == nil && catalogOf(core).has(name)
}

// resembles reports whether word is the kind's name or its plural.
func resembles(word string, kind schema.GroupKind) bool {
	plural, singular := meta.UnsafeGuessKindToResource(kind.WithVersion(""))
	return word == singular.Resource || word == plural.Resource
}

// checkEntries checks each name and value of the settings map called field.
func checkEntries[V any](c catalog, field string, settings map[schema.GroupKind]V, checkValue func(schema.GroupKind, V) error) error {
	var errs []error
	spelled := map[schema.GroupKind]schema.GroupKind{}
	for _, name := range sortedNames(settings) {
		err := c.check(name)
		if other, twice := spelled[fold(name)]; twice {
			err = fmt.Errorf("%q names the same kind; keep one", other)
		}
		if err == nil {
			err = checkValue(name, settings[name])
		}
		if err != nil {
			errs = append(errs, fmt.Errorf("informer: %s[%q]: %w", field, name, err))
		}
		spelled[fold(name)] = name
	}
	return errors.Join(errs...)
}
