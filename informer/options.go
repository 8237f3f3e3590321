package informer

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/cache"
)

// Options configures a [Factory]. The zero value watches all namespaces, and
// neither resyncs nor transforms.
type Options struct {
	_ struct{}

	// Resync gives each kind's period.
	Resync Resync

	// ResyncInBursts leaves resyncs to client-go, which replays all objects at
	// once. That costs no memory for each object and handler, and suits handlers
	// that spread a resync themselves. A handler's own period then follows
	// client-go's rules.
	ResyncInBursts bool

	// Namespace limits every namespaced kind to one namespace. Empty means all.
	Namespace string

	// Transform changes each object of every kind, once, before it is cached.
	// It should not fail: an error loses an event, or fails a whole list.
	Transform cache.TransformFunc

	// PageSize is the number of objects in each request of a list that is not
	// streamed. Each page is transformed before the next is read, so the heap
	// never holds the whole list untransformed. The pages are consistent reads,
	// and each counts against the client's rate limit; 250 is a good size. From
	// etcd, a page with a selector reads objects until enough of them match. Zero
	// lists as client-go does, which is usually in one piece.
	PageSize int64

	// Kinds holds settings for single kinds, in all versions and forms. Case and
	// surrounding spaces in a name do not matter.
	Kinds map[schema.GroupKind]KindOptions
}

// KindOptions are the settings of one kind.
type KindOptions struct {
	_ struct{}

	// Namespace replaces [Options.Namespace] unless it is empty. "*" means all.
	Namespace string

	// Labels and Fields make the API server send only the objects that match.
	// Nil matches everything.
	Labels labels.Selector
	Fields fields.Selector

	// Transform runs before [Options.Transform], and not in its place.
	Transform cache.TransformFunc

	// Optional allows the cluster not to serve the kind. Its informer is then
	// synced and empty, asks again every five seconds, and fills when the kind
	// appears. Other errors, such as Forbidden, still count. So does a kind that
	// goes while objects of it are cached: they may still exist, so they stay.
	Optional bool
}

func (o Options) check(c catalog) error {
	err := checkNamespace(o.Namespace)
	if err != nil {
		err = fmt.Errorf("informer: Options.%w", err)
	}
	if o.PageSize < 0 {
		err = errors.Join(err, fmt.Errorf("informer: Options.PageSize is %d; use a positive number, or zero to list as client-go does", o.PageSize))
	}
	return errors.Join(err, o.Resync.check(c, "Options.Resync"), checkEntries(c, "Options.Kinds", o.Kinds, checkKindOptions))
}

func checkKindOptions(name schema.GroupKind, o KindOptions) error {
	if fold(name).Kind == wildcard {
		return errors.New(`"*" works only in Resync; name each kind`)
	}
	if o.Labels != nil {
		parse := func(text string) (labels.Selector, error) { return labels.Parse(text) }
		if err := checkSelector("Labels", o.Labels, parse); err != nil {
			return err
		}
	}
	if o.Fields != nil {
		if err := checkSelector("Fields", o.Fields, fields.ParseSelector); err != nil {
			return err
		}
	}
	return checkNamespace(o.Namespace)
}

type selector interface {
	Empty() bool
	String() string
}

// checkSelector checks the selector as the server will get it: as a string.
func checkSelector[S selector](field string, s S, parse func(string) (S, error)) error {
	if s.String() == "" && !s.Empty() {
		return fmt.Errorf("%s matches nothing, which the API server would read as everything", field)
	}
	if _, err := parse(s.String()); err != nil {
		return fmt.Errorf("%s is %q: %w", field, s.String(), err)
	}
	return nil
}

func checkNamespace(namespace string) error {
	if name := namespaceOf(namespace); name != "" && len(validation.IsDNS1123Label(name)) > 0 {
		return fmt.Errorf("Namespace is %q; use the name of one namespace, and a Factory for each further one", namespace) //nolint:staticcheck // it starts with a field name
	}
	return nil
}

// namespaceOf returns the namespace that the first non-empty setting names.
// One that was read from a file often ends in a newline.
func namespaceOf(settings ...string) string {
	var namespace string
	for _, setting := range settings {
		namespace = cmp.Or(namespace, strings.TrimSpace(setting))
	}
	if namespace == wildcard {
		return metav1.NamespaceAll
	}
	return namespace
}
