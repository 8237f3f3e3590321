package informer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
)

// ListWithContext reads one page. The reflector asks for the next for as long as
// a page has a continue token, whatever limit it had set itself.
func (s *source) ListWithContext(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
	s.note(ctx, func(state *sourceState) { state.listingSince = time.Now() })
	list, err := s.endpoint.list(ctx, s.paged(opts))
	s.note(ctx, func(state *sourceState) { state.listingSince = time.Time{} })
	isLaterPage := opts.Continue != ""
	if !isLaterPage && s.isAbsent(err) {
		klog.FromContext(ctx).V(2).Info("Optional kind is not served", "kind", s.id.String())
		s.note(ctx, func(state *sourceState) { *state = sourceState{absent: true, watchTried: true} })
		return &metainternalversion.List{}, nil
	}
	var page *metainternalversion.List
	if err == nil {
		page, err = s.wrapPage(ctx, list)
	}
	s.note(ctx, func(state *sourceState) {
		state.absent, state.pageExpired = false, isLaterPage && isRoutine(err)
		switch {
		case isRoutine(err):
			state.endedEarly(err)
		case err != nil:
			state.listErr = err
		case page.Continue == "":
			state.listed()
		}
	})
	if err != nil {
		return nil, err
	}
	return page, nil
}

// paged applies Options.PageSize to the reflector's request.
func (s *source) paged(opts metav1.ListOptions) metav1.ListOptions {
	switch {
	case s.pageSize == 0:
	case opts.ResourceVersionMatch != "":
		// client-go's consistency detector needs the very version that it names.
	case s.current().pageExpired:
		// A list that took too long once might never end if it were paged again.
		opts.Limit = 0
	default:
		// The server ignores the limit at version "0", and takes any other for an
		// exact version, which may be gone. With none it serves the latest.
		opts.Limit, opts.ResourceVersion = s.pageSize, ""
	}
	return opts
}

// wrapPage returns a list with the same metadata, and each item wrapped.
func (s *source) wrapPage(ctx context.Context, list runtime.Object) (*metainternalversion.List, error) {
	metadata, err := listMetaOf(list)
	if err != nil {
		return nil, fmt.Errorf("read %T: %w", list, err)
	}
	// Items are copied out so that one cached object does not pin the whole list.
	items, err := meta.ExtractListWithAlloc(list)
	if err != nil {
		return nil, fmt.Errorf("read %T: %w", list, err)
	}

	// A reflector that stops does not wait for its list, so Shutdown must.
	if err := s.beginWork(ctx); err != nil {
		return nil, err
	}
	defer s.busy.Done()
	for i, item := range items {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		switch obj, ok := item.(object); {
		case !ok: // the store will refuse it
		case s.pageSize > 0:
			items[i] = s.transformEarly(obj)
		default:
			items[i] = &untransformed{obj, fromList}
		}
	}
	return &metainternalversion.List{ListMeta: metadata, Items: items}, nil
}

// listMetaOf copies a list's metadata whole, and so with the fields that newer
// releases add, such as ShardInfo.
func listMetaOf(list runtime.Object) (metav1.ListMeta, error) {
	switch list := list.(type) {
	case *unstructured.UnstructuredList:
		if isTable(list) {
			return metav1.ListMeta{}, errors.New("the server sent a Table; the client must not ask for one")
		}
		var converted metav1.List
		err := runtime.DefaultUnstructuredConverter.FromUnstructured(map[string]any{"metadata": list.Object["metadata"]}, &converted)
		return converted.ListMeta, err
	case metav1.ListMetaAccessor:
		if metadata, ok := list.GetListMeta().(*metav1.ListMeta); ok {
			return *metadata, nil
		}
	}
	metadata, err := meta.ListAccessor(list)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	return metav1.ListMeta{ResourceVersion: metadata.GetResourceVersion(), Continue: metadata.GetContinue()}, nil
}

// isTable reports an answer in the form that kubectl prints, which a dynamic
// client decodes like any object.
func isTable(obj runtime.Object) bool {
	gvk := obj.GetObjectKind().GroupVersionKind()
	return gvk.Kind == "Table" && gvk.Group == metav1.GroupName
}
