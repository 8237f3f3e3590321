package informer

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
)

// endpoint is a client of any form, bound to one kind and namespace.
type endpoint struct {
	list  cache.ListWithContextFunc
	watch cache.WatchFuncWithContext

	fake         bool
	cannotStream bool // it does not serve WatchList
}

type listWatcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

func endpointOf[L runtime.Object](client listWatcher[L]) endpoint {
	list := func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, opts)
	}
	return endpoint{list: list, watch: client.Watch}.withTraitsOf(client)
}

// withTraitsOf adds what a client tells of itself. It recognises client-go's
// fakes by a method that they all inherit, so that this package need not link
// their code.
func (e endpoint) withTraitsOf(client any) endpoint {
	if _, ok := client.(interface{ ClearActions() }); ok {
		e.fake, e.cannotStream = true, true
	}
	if c, ok := client.(interface{ IsWatchListSemanticsUnSupported() bool }); ok && c.IsWatchListSemanticsUnSupported() {
		e.cannotStream = true
	}
	return e
}

// isFakeWatch recognises a fake behind a wrapper, which hides its methods.
func isFakeWatch(w watch.Interface) bool {
	switch w.(type) {
	case *watch.RaceFreeFakeWatcher, *watch.FakeWatcher:
		return true
	}
	return false
}

// selecting returns an endpoint that sends the selectors, either of which may be nil.
func (e endpoint) selecting(byLabel labels.Selector, byField fields.Selector) endpoint {
	narrow := func(opts metav1.ListOptions) metav1.ListOptions {
		if byLabel != nil {
			opts.LabelSelector = byLabel.String()
		}
		if byField != nil {
			opts.FieldSelector = byField.String()
		}
		return opts
	}
	narrowed := e
	narrowed.list = func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
		return e.list(ctx, narrow(opts))
	}
	narrowed.watch = func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
		return e.watch(ctx, narrow(opts))
	}
	return narrowed
}
