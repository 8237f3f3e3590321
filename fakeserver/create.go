package fakeserver

import (
	"errors"
	"fmt"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/kinds"
)

func (r *resource) create(req *request, d *draft) (*object, error) {
	if d.kind.Scope == kinds.Namespaced && d.GetNamespace() == "" {
		return nil, errNeedsNamespace(req)
	}
	if req.generatedName = d.GetName() == "" && d.GetGenerateName() != ""; req.generatedName {
		r.generateName(d)
	}
	if req.Name.Name = d.GetName(); d.GetName() == "" {
		return nil, d.invalid(field.Required(metadataPath.Child("name"), "name or generateName is required"))
	}
	d, err := r.admit(req, nil, d)
	if err != nil {
		return nil, err
	}
	if err := r.server.cluster.checkOpen(r, req.Name); err != nil {
		return nil, err
	}
	d.SetUID(uuid.NewUUID())
	d.SetCreationTimestamp(metav1.Now())
	d.SetDeletionTimestamp(nil)
	d.SetDeletionGracePeriodSeconds(nil)
	if d.kind.Generation.StartsAtOne {
		d.SetGeneration(1)
	}
	if d.kind.HasStatus && !d.kind.CreatesWithStatus {
		delete(d.Object, "status")
	}
	created, err := r.complete(req, nil, d)
	if err != nil {
		return nil, err
	}
	if d.GetResourceVersion() != "" && !req.DryRun {
		return nil, apierrors.NewInternalError(errors.New("resourceVersion should not be set on objects to be created"))
	}
	if err := r.fake.load(req.Name); err != nil {
		return nil, err
	}
	if r.objects[req.Name] != nil {
		return nil, apierrors.NewAlreadyExists(req.Resource.GroupResource(), d.GetName())
	}
	if req.created = true; !req.DryRun {
		r.store(req, created)
	}
	return created, nil
}

// createInstead answers an update or an apply that finds no object.
func (r *resource) createInstead(req *request, d *draft) (*object, error) {
	if d.GetUID() != "" {
		return nil, apierrors.NewConflict(req.Resource.GroupResource(), d.GetName(), fmt.Errorf("no object has the UID %s", d.GetUID()))
	}
	d.SetResourceVersion("")
	return r.create(req, d)
}

func (r *resource) generateName(d *draft) {
	const longestName, suffixLength = 63, 5
	prefix := d.GetGenerateName()
	prefix = prefix[:min(len(prefix), longestName-suffixLength)]
	for d.GetName() == "" || r.objects[objectName{Namespace: d.GetNamespace(), Name: d.GetName()}] != nil {
		d.SetName(prefix + rand.String(suffixLength))
	}
}

func errNeedsNamespace(req *request) error {
	return apirequest.Error(http.StatusMethodNotAllowed, fmt.Sprintf("the server does not allow this method on the requested resource: %s need a namespace", req.Resource.Resource))
}

// checkOpen refuses a new object whose namespace or CRD is being deleted.
func (c *cluster) checkOpen(r *resource, name objectName) error {
	if c == nil {
		return nil
	}
	if namespaceOf(name).in(c).isDeleting() {
		err := apierrors.NewForbidden(r.name, name.Name, fmt.Errorf("unable to create new content in namespace %s because it is being terminated", name.Namespace))
		err.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: fmt.Sprintf("namespace %s is being terminated", name.Namespace),
		}}
		return err
	}
	if definitionOf(r.name).in(c).isDeleting() {
		return apierrors.NewForbidden(r.name, name.Name, errors.New("create not allowed while custom resource definition is terminating"))
	}
	return nil
}
