package apirequest

import (
	"fmt"
	"reflect"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
)

// FromAction reads the action of a fake clientset. With an error, it returns as
// much of the request as it could read.
//
// Some fakes drop the options of a patch: the dynamic one of client-go v0.34, and
// those from an old generator. If mayDropOptions is true, an apply that has no
// options at all is therefore not refused for naming no manager.
func FromAction(action clienttesting.Action, mayDropOptions bool) (r Request, err error) {
	r = Request{Verb: action.GetVerb(), Resource: action.GetResource(), Name: cache.ObjectName{Namespace: action.GetNamespace()}, Subresource: action.GetSubresource()}
	switch action := action.(type) {
	case clienttesting.GetActionImpl:
		r.Name.Name = action.Name
	case clienttesting.ListActionImpl:
		r.Labels, r.Fields = action.ListRestrictions.Labels, action.ListRestrictions.Fields
	case clienttesting.WatchActionImpl:
		r.Labels, r.Fields = action.WatchRestrictions.Labels, action.WatchRestrictions.Fields
		r.ListOptions = metav1.ListOptions{ResourceVersion: action.WatchRestrictions.ResourceVersion}
		if send := action.ListOptions.SendInitialEvents; send != nil && *send {
			// An informer falls back to a list, as it does on a server without the feature.
			err = apierrors.NewBadRequest("fakeserver: lists are not streamed")
		}
	case clienttesting.CreateActionImpl:
		r.Name.Name = action.Name
		err = r.setBody(action.Object, metav1.PatchOptions{DryRun: action.CreateOptions.DryRun, FieldManager: action.CreateOptions.FieldManager})
	case clienttesting.UpdateActionImpl:
		err = r.setBody(action.Object, metav1.PatchOptions{DryRun: action.UpdateOptions.DryRun, FieldManager: action.UpdateOptions.FieldManager})
	case clienttesting.PatchActionImpl:
		r.Name.Name, r.PatchType, r.Patch = action.Name, action.PatchType, action.Patch
		if !mayDropOptions || !reflect.ValueOf(action.PatchOptions).IsZero() {
			err = r.setWriteOptions(action.PatchOptions)
		}
	case clienttesting.DeleteActionImpl:
		r.Name.Name = action.Name
		err = r.SetDeleteOptions(action.DeleteOptions)
	case clienttesting.DeleteCollectionActionImpl:
		r.Labels, r.Fields = action.ListRestrictions.Labels, action.ListRestrictions.Fields
		err = r.SetDeleteOptions(action.DeleteOptions)
	default:
		err = apierrors.NewMethodNotSupported(r.Resource.GroupResource(), r.Verb)
	}
	return r, err
}

func (r *Request) setBody(object runtime.Object, options metav1.PatchOptions) (err error) {
	if r.Body, err = runtime.DefaultUnstructuredConverter.ToUnstructured(object); err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("fakeserver: encode %T: %v", object, err))
	}
	if named, ok := object.(metav1.Object); ok && r.Name.Name == "" {
		r.Name.Name = named.GetName()
	}
	return r.setWriteOptions(options)
}
