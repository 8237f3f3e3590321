package fakeserver

import (
	"fmt"
	"net/http"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/apirequest"
	"github.com/ctrlsync/ctrlsync/fakeserver/internal/builtin"
)

// createSubresource binds or evicts a Pod. For anything else that a fake clientset
// asks for, such as a token, it does as the fake does, and only checks that the
// object exists.
func (r *resource) createSubresource(req *request) error {
	old, err := r.get(req)
	if err != nil || req.Resource.GroupResource() != corev1.Resource("pods") {
		return err
	}
	var pod corev1.Pod
	if err := decode(old.Object, &pod); err != nil {
		return err
	}
	switch req.Subresource {
	case "binding":
		return r.bind(req, old, &pod)
	case "eviction":
		return r.evict(req, old, &pod)
	}
	return nil
}

func decode[T any](content map[string]any, into *T) error {
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, into); err != nil {
		return apierrors.NewBadRequest(fmt.Sprintf("decode %T: %v", into, err))
	}
	return nil
}

func (r *resource) bind(req *request, old *object, pod *corev1.Pod) error {
	var binding corev1.Binding
	if err := decode(req.Body, &binding); err != nil {
		return err
	}
	if err := r.checkPreconditions(old, preconditions(binding.UID, binding.ResourceVersion)); err != nil {
		return err
	}
	conflict := func(format string, args ...any) error {
		return apierrors.NewConflict(r.name, pod.Name, fmt.Errorf(format, args...))
	}
	switch {
	case old.isDeleting():
		return conflict("the pod is being deleted, and cannot be assigned to a node")
	case pod.Spec.NodeName != "":
		return conflict("the pod is already assigned to node %q", pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return conflict("the pod has non-empty .spec.schedulingGates")
	}
	pod.Spec.NodeName = binding.Target.Name
	for key, value := range binding.Annotations {
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, key, value)
	}
	builtin.SetPodCondition(pod, corev1.PodScheduled)
	d, err := draftOf(old.kind, pod)
	if err == nil {
		_, err = r.update(req, old, d)
	}
	return err
}

func (r *resource) evict(req *request, old *object, pod *corev1.Pod) error {
	var eviction policyv1.Eviction // That of v1beta1 has the same fields.
	if err := decode(req.Body, &eviction); err != nil {
		return err
	}
	if err := req.SetDeleteOptions(ptr.Deref(eviction.DeleteOptions, metav1.DeleteOptions{})); err != nil {
		return err
	}
	if pod.Status.Phase != corev1.PodPending && !builtin.HasEnded(pod) && !old.isDeleting() {
		if err := r.spendBudget(pod, req.DryRun); err != nil {
			return err
		}
	}
	_, err := r.deleteObject(req, old)
	return err
}

// spendBudget takes one disruption from the budget that covers a Pod, if any does.
func (r *resource) spendBudget(pod *corev1.Pod, dryRun bool) error {
	budgets, err := r.sibling(policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"))
	if err != nil {
		return err
	}
	stored, budget, err := budgetOf(pod, budgets)
	if stored == nil || err != nil || isFreeToEvict(pod, budget) {
		return err
	}
	if status := budget.Status; status.ObservedGeneration < budget.Generation || status.DisruptionsAllowed <= 0 {
		refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", 0)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type:    policyv1.DisruptionBudgetCause,
			Message: fmt.Sprintf("The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, status.DesiredHealthy, status.CurrentHealthy),
		}}
		return refusal
	}
	if dryRun {
		return nil
	}
	if budget.Status.DisruptionsAllowed--; budget.Status.DisruptionsAllowed == 0 {
		meta.SetStatusCondition(&budget.Status.Conditions, metav1.Condition{
			Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse,
			Reason: policyv1.InsufficientPodsReason, ObservedGeneration: budget.Status.ObservedGeneration,
		})
	}
	if budget.Status.DisruptedPods == nil {
		budget.Status.DisruptedPods = map[string]metav1.Time{}
	}
	budget.Status.DisruptedPods[pod.Name] = metav1.Now()
	return budgets.updateAsCluster(stored, "status", budget)
}

func budgetOf(pod *corev1.Pod, budgets *resource) (stored *object, budget *policyv1.PodDisruptionBudget, _ error) {
	for name, candidate := range budgets.objects {
		if name.Namespace != pod.Namespace {
			continue
		}
		var typed policyv1.PodDisruptionBudget
		if err := decode(candidate.Object, &typed); err != nil {
			return nil, nil, err
		}
		if selector, err := metav1.LabelSelectorAsSelector(typed.Spec.Selector); err != nil || !selector.Matches(labels.Set(pod.Labels)) {
			continue
		}
		if stored != nil {
			return nil, nil, apirequest.Error(http.StatusInternalServerError, "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.")
		}
		stored, budget = candidate, &typed
	}
	return stored, budget, nil
}

// isFreeToEvict reports whether a Pod is not ready, and its budget lets such a one go.
func isFreeToEvict(pod *corev1.Pod, budget *policyv1.PodDisruptionBudget) bool {
	ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
	healthy := budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
	return !ready && (healthy || ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow)
}
