package crsync

import (
	"errors"
	"fmt"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// kindSet is CacheOptions.OnDemand or Optional: an empty object for each kind.
type kindSet struct {
	field    string
	examples map[schema.GroupVersionKind]client.Object
}

func newKindSet(field string, objects []client.Object, scheme *runtime.Scheme) (kindSet, error) {
	set := kindSet{field, map[schema.GroupVersionKind]client.Object{}}
	var errs []error
	for i, obj := range objects {
		if v := reflect.ValueOf(obj); v.Kind() != reflect.Pointer || v.IsNil() {
			errs = append(errs, fmt.Errorf("crsync: CacheOptions.%s[%d] is %#v; pass an empty object, such as &corev1.Secret{}", field, i, obj))
			continue
		}
		kind, err := apiutil.GVKForObject(obj, scheme)
		if err != nil {
			errs = append(errs, fmt.Errorf("crsync: CacheOptions.%s[%d]: find kind of %T: %w", field, i, obj, err))
			continue
		}
		if _, twice := set.examples[kind]; twice {
			errs = append(errs, set.refuse(kind, "it is listed twice; keep one"))
		}
		set.examples[kind] = emptyLike(obj, kind)
	}
	return set, errors.Join(errs...)
}

func (s kindSet) refuse(kind schema.GroupVersionKind, reason string) error {
	return fmt.Errorf("crsync: CacheOptions.%s has %s, but %s", s.field, kindName(kind), reason)
}

// checkCache is called by Install, and again with the options that the manager passes on.
func (s kindSet) checkCache(opts cache.Options) error {
	var errs []error
	for kind := range s.examples {
		if opts.NewInformer != nil {
			errs = append(errs, s.refuse(kind, "Cache.NewInformer makes the informers; leave one of them unset"))
		}
	}
	return errors.Join(errs...)
}

// checkOnDemand refuses the kinds whose reads would not reach the cache, or would hang.
func checkOnDemand(s kindSet, opts *client.CacheOptions, scheme *runtime.Scheme) error {
	if opts == nil {
		opts = &client.CacheOptions{}
	}
	// The field exists from v0.25.
	consistent := reflect.ValueOf(*opts).FieldByName("EnableReadYourWritesConsistency")
	isConsistent := consistent.IsValid() && consistent.Kind() == reflect.Pointer && !consistent.IsNil() && consistent.Elem().Bool()

	var errs []error
	for kind, example := range s.examples {
		_, isUnstructured := example.(runtime.Unstructured)
		switch {
		case isMetadata(example):
			errs = append(errs, s.refuse(kind, "as a PartialObjectMetadata, which has no body; pass the type that the reconciler reads"))
		case isUnstructured && !opts.Unstructured:
			errs = append(errs, s.refuse(kind, "as an Unstructured, which the client never reads from the cache; set Client.Cache.Unstructured"))
		case isConsistent:
			errs = append(errs, s.refuse(kind, "Client.Cache.EnableReadYourWritesConsistency needs an informer of the whole objects; leave it unset, since Install holds a key until the cache shows its writes"))
		}
		for _, uncached := range opts.DisableFor {
			if other, err := apiutil.GVKForObject(uncached, scheme); err == nil && other == kind {
				errs = append(errs, s.refuse(kind, "Client.Cache.DisableFor has it too; remove it there"))
			}
		}
	}
	return errors.Join(errs...)
}

func isMetadata(obj runtime.Object) bool {
	switch obj.(type) {
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return true
	}
	return false
}

// kindOf returns the kind of an object, or of a list's items. It is empty if the
// scheme cannot tell; the manager's cache then fails the call, and says why.
func kindOf(obj runtime.Object, scheme *runtime.Scheme) schema.GroupVersionKind {
	kind, _ := apiutil.GVKForObject(obj, scheme)
	if _, isObject := obj.(metav1.Object); !isObject {
		kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	}
	return kind
}

// newObject returns an empty object of the kind's Go type.
func newObject(kind schema.GroupVersionKind, scheme *runtime.Scheme) (client.Object, error) {
	made, err := scheme.New(kind)
	if obj, ok := made.(client.Object); ok || err != nil {
		return obj, err
	}
	return nil, fmt.Errorf("crsync: %s is a %T, which has no metadata", kindName(kind), made)
}
