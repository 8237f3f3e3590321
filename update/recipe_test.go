package update_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// startConditionWriter runs a controller that writes its status as the manual says,
// with or without the Quiet. Its primary kind is PodDisruptionBudget, whose status
// has standard conditions, and each waits for a ConfigMap of the same name.
func startConditionWriter(t *testing.T, client *fake.Clientset, recorder update.Recorder, quiet bool) {
	// With a period of zero, client-go v0.34 waits on a global channel, which stops virtual time.
	ctx, factory := testkit.Silent(t.Context()), informers.NewSharedInformerFactory(client, 24*time.Hour)
	budgets, children := factory.Policy().V1().PodDisruptionBudgets(), factory.Core().V1().ConfigMaps()
	q := queue.New[cache.ObjectName](nil, queue.Config{})
	statusWrites := testkit.Must(q.Track(budgets.Informer()))
	enqueuer := testkit.Must(queue.NewEnqueuer(q, queue.ByName, queue.Options{}))
	sameName := func(obj metav1.Object) ([]cache.ObjectName, error) {
		return []cache.ObjectName{cache.MetaObjectToName(obj)}, nil
	}
	testkit.Must(budgets.Informer().AddEventHandler(enqueuer))
	testkit.Must(children.Informer().AddEventHandler(enqueuer.Related(sameName, queue.RelatedOptions{})))
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())

	sync := func(ctx context.Context, key cache.ObjectName) update.Status {
		cached, err := budgets.Lister().PodDisruptionBudgets(key.Namespace).Get(key.Name)
		if err != nil {
			return update.Noop("deleted")
		}
		budget, status := cached.DeepCopy(), update.Noop("")
		if _, err := children.Lister().ConfigMaps(key.Namespace).Get(key.Name); err != nil {
			status = update.Incomplete(errors.New("the child is not ready")).Quiet()
		}
		if status.SetConditions(&budget.Status.Conditions, &budget.Status.ObservedGeneration, budget.Generation) {
			stored, err := client.PolicyV1().PodDisruptionBudgets(key.Namespace).UpdateStatus(ctx, budget, metav1.UpdateOptions{})
			statusWrites.Wrote(key, stored, err)
			written := update.FromError(err)
			if quiet && apierrors.IsNotFound(err) {
				written = written.Quiet()
			}
			status = update.Join(status, written)
		}
		return status.For(budget)
	}
	policy := testkit.Must(update.NewPolicy[cache.ObjectName](update.Options{Recorder: recorder}))
	go func() { assert.NoError(t, policy.Run(ctx, q, 2, sync)) }()
}

func TestDeletingHealthyObjectsGivesNoWarning(t *testing.T) {
	const objects = 500
	for quiet, wantWarnings := range map[bool]int{true: 0, false: objects} {
		synctest.Test(t, func(t *testing.T) {
			ctx, client, events := t.Context(), fake.NewSimpleClientset(), &testkit.Recorder{}
			server := fakeserver.Serve(t, client)
			budgets, children := client.PolicyV1().PodDisruptionBudgets(testkit.Namespace), client.CoreV1().ConfigMaps(testkit.Namespace)
			for i := range objects {
				named := metav1.ObjectMeta{Name: testkit.Name(i)}
				testkit.Must(budgets.Create(ctx, &policyv1.PodDisruptionBudget{ObjectMeta: named}, metav1.CreateOptions{}))
				testkit.Must(children.Create(ctx, &corev1.ConfigMap{ObjectMeta: named}, metav1.CreateOptions{}))
			}
			startConditionWriter(t, client, events, quiet)
			server.Settle()

			// Each child's deletion arrives while its owner is still in the cache.
			server.Lag("poddisruptionbudgets", 20*time.Millisecond)
			for i := range objects {
				require.NoError(t, budgets.Delete(ctx, testkit.Name(i), metav1.DeleteOptions{}))
				require.NoError(t, children.Delete(ctx, testkit.Name(i), metav1.DeleteOptions{}))
			}
			server.Settle()

			assert.Len(t, events.Events(), wantWarnings)
		})
	}
}
