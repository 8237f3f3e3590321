package apirequest

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// setWriteOptions takes the options of a create, an update or a patch. Those of
// a patch have all the fields of the other two.
func (r *Request) setWriteOptions(options metav1.PatchOptions) error {
	r.Manager, r.DryRun = options.FieldManager, len(options.DryRun) > 0
	r.Force, r.Strict = options.Force != nil && *options.Force, options.FieldValidation == metav1.FieldValidationStrict
	kind := map[string]string{Create: "CreateOptions", Update: "UpdateOptions", Patch: "PatchOptions"}[r.Verb]
	return invalidOptions(kind, validation.ValidatePatchOptions(&options, r.PatchType))
}

// SetDeleteOptions checks and takes the options of a deletion or an eviction.
func (r *Request) SetDeleteOptions(options metav1.DeleteOptions) error {
	r.DeleteOptions, r.DryRun = options, r.DryRun || len(options.DryRun) > 0
	return invalidOptions("DeleteOptions", validation.ValidateDeleteOptions(&options))
}

func invalidOptions(kind string, problems field.ErrorList) error {
	if len(problems) == 0 {
		return nil
	}
	return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: kind}, "", problems)
}
