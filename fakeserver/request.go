package fakeserver

import (
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// request is a request from any source, and what has come of it so far.
type request struct {
	apirequest.Request
	sender sender
	life   *life
	// kind is nil in a request to a fake clientset that has no body.
	kind *kinds.Kind

	stored        []change
	created       bool
	deleted       page // what a delete-collection found, as it was before
	deletedUID    types.UID
	generatedName bool
	fault         faultKind
	// marksAndRemoves says that a deletion marks its object and then removes it.
	marksAndRemoves bool
}

// noteStored makes one change of two in a row to the same object.
func (req *request) noteStored(c change) {
	if last := len(req.stored) - 1; last >= 0 && req.stored[last].name() == c.name() {
		req.stored[last].updated = c.updated
	} else {
		req.stored = append(req.stored, c)
	}
}

// read answers a get.
func (r *resource) read(req *request) (result *object, err error) {
	if result, err = r.get(req); err == nil && req.Subresource == "scale" {
		result, err = scaleOf(result)
	}
	r.report(req, err)
	return result, err
}

// write answers a request that may change objects, with the faults that it meets.
// Some requests, such as an eviction, have no result.
func (r *resource) write(req *request) (result *object, err error) {
	s := r.server
	if req.sender == byController {
		if err = s.disturbance.refusal(r.name); err != nil {
			req.fault = faultRefusal
			r.report(req, err)
			return nil, err
		}
	}
	for err = errChangedMeanwhile; errors.Is(err, errChangedMeanwhile); {
		result, err = r.dispatch(req)
	}
	if err == nil && req.sender == byController {
		if req.fault = r.faultAfterWrite(req); req.fault == "" && s.takeLostReply(req) {
			req.fault = faultLostReply
		}
		switch req.fault { //nolint:exhaustive // no other fault follows a write
		case faultLostReply:
			result, err = nil, apierrors.NewTimeoutError("fakeserver: the reply was lost", 0)
		case faultCrash:
			req.life.cutOff()
			result, err = nil, errCutOff
		}
	}
	r.report(req, err)
	return result, err
}

func (r *resource) dispatch(req *request) (*object, error) {
	switch {
	case req.Subresource == "scale":
		return r.writeScale(req)
	case req.Verb == apirequest.Create && req.Subresource != "":
		return nil, r.createSubresource(req)
	case req.Verb == apirequest.Create:
		d, err := req.draftOf(req.Body)
		if err != nil {
			return nil, err
		}
		return r.create(req, d)
	case req.Verb == apirequest.Update:
		return r.replace(req)
	case req.Verb == apirequest.Patch:
		return r.patch(req)
	case req.Verb == apirequest.Delete:
		return r.delete(req)
	default:
		return nil, r.deleteCollection(req)
	}
}

// draftOf checks the object that a request carries against the request itself.
func (req *request) draftOf(content map[string]any) (*draft, error) {
	d := newDraft(req.kind, content)
	if given, want := d.GroupVersionKind(), req.kind.GroupVersionKind(); req.kind.Complete && given != want && (req.kind.Custom || !given.Empty()) {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object has apiVersion %q and kind %q, and the request is for %s", d.GetAPIVersion(), d.GetKind(), want))
	}
	if given := d.GetName(); given != req.Name.Name && req.Verb != apirequest.Create {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the name of the object, %q, is not that of the request, %q", given, req.Name.Name))
	}
	// An object of a cluster-wide kind just loses its namespace.
	if given := d.GetNamespace(); given != "" && req.Name.Namespace != "" && given != req.Name.Namespace {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the namespace of the object, %q, is not that of the request, %q", given, req.Name.Namespace))
	}
	d.SetNamespace(req.Name.Namespace)
	if req.Strict {
		return d, req.kind.CheckFields(d.Object)
	}
	return d, nil
}

var metadataPath = field.NewPath("metadata")

func (d *draft) invalid(problems ...*field.Error) error {
	kind := d.kind.GroupVersionKind().GroupKind()
	if d.kind.Unstructured() {
		kind.Kind = d.GetKind()
	}
	return apierrors.NewInvalid(kind, d.GetName(), problems)
}
