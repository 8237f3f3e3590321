package fakeserver

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/builtin"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/crd"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

// errChangedMeanwhile makes a write start again, as it does on the API server.
var errChangedMeanwhile = errors.New("the object changed during admission")

// admit returns d as Options.Admit leaves it. It releases the server's lock
// meanwhile, because a webhook may send requests of its own.
func (r *resource) admit(req *request, old *object, d *draft) (*draft, error) {
	s := r.server
	if s.cluster == nil || s.cluster.options.Admit == nil || req.Subresource != "" || req.sender == byCluster {
		return d, nil
	}
	defaulted, err := d.finish()
	if err != nil {
		return nil, err
	}
	stored, admitted := r.objects[req.Name], defaulted.draft()
	s.unlocked(func() { err = s.cluster.options.Admit(old.asUnstructured().DeepCopy(), &admitted.Unstructured) })
	switch {
	case req.life.isCutOff():
		return nil, errCutOff
	case r.objects[req.Name] != stored:
		return nil, errChangedMeanwhile
	case err != nil:
		return nil, denial(err)
	case admitted.GetName() != d.GetName() || admitted.GetNamespace() != d.GetNamespace():
		return nil, apirequest.NotImplemented("an Admit that changes the name or the namespace")
	case reflect.DeepEqual(admitted.Object, defaulted.Object):
		return d, nil
	}
	return admitted, nil
}

func (s *Server) unlocked(do func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	do()
}

// denial words an error as the API server does when a controller-runtime webhook
// returns it: an API error keeps its code, and any other is Forbidden.
func denial(err error) error {
	status := metav1.Status{Status: metav1.StatusFailure, Code: http.StatusForbidden, Reason: metav1.StatusReasonForbidden, Message: err.Error()}
	if known := apierrors.APIStatus(nil); errors.As(err, &known) {
		status = known.Status()
	}
	status.Message = fmt.Sprintf("admission webhook %q denied the request: %s", "fakeserver", status.Message)
	return &apierrors.StatusError{ErrStatus: status}
}

// complete takes the steps that a creation and an update share, in the API
// server's order: defaults, field owners, what the server assigns, validation.
func (r *resource) complete(req *request, old *object, d *draft) (*object, error) {
	dropRepeatedOwners(&d.Unstructured)
	o, err := d.finish()
	if err != nil {
		return nil, err
	}
	claimed := o
	if d.claimed != nil {
		if claimed, err = d.claimed.finish(); err != nil {
			return nil, err
		}
	}
	if err := r.setOwners(req, old, claimed, o); err != nil || !o.kind.Complete {
		return o, err
	}
	if req.Subresource == "" {
		if err := r.assign(old, o); err != nil {
			return nil, err
		}
	}
	if problems := o.kind.Validate(old.asTyped(), o.typed); len(problems) > 0 {
		return nil, d.invalid(problems...)
	}
	return o, nil
}

func dropRepeatedOwners(u *unstructured.Unstructured) {
	var distinct []metav1.OwnerReference
	all := u.GetOwnerReferences()
	for _, owner := range all {
		if !slices.ContainsFunc(distinct, func(other metav1.OwnerReference) bool { return reflect.DeepEqual(owner, other) }) {
			distinct = append(distinct, owner)
		}
	}
	if len(distinct) < len(all) {
		u.SetOwnerReferences(distinct)
	}
}

// assign fills in what the server chooses, such as the address of a Service.
func (r *resource) assign(old, o *object) (err error) {
	if o.kind.Resource == kinds.Definitions && (old == nil || raisesGeneration(old, o)) {
		if o.definition, err = crd.Parse(o.Object); err == nil {
			o.definition.Establish(o.Object)
		}
		return err
	}
	changed, problems := builtin.Prepare(old.asTyped(), o.typed, func(yield func(runtime.Object) bool) {
		for name, other := range r.objects {
			if name != o.name() && !yield(other.typed) {
				return
			}
		}
	})
	if len(problems) > 0 {
		return o.draft().invalid(problems...)
	}
	if changed {
		o.Object, err = o.kind.Encode(o.typed)
	}
	return err
}
