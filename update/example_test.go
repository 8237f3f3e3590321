package update_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"github.com/ctrlsync/ctrlsync/update"
)

func ExamplePolicy_Run() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	recorder := record.NewFakeRecorder(10)
	workQueue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	workQueue.Add("shop/web")

	attempts := 0
	sync := func(context.Context, string) update.Status {
		site := &corev1.ConfigMap{} // from a lister
		if attempts++; attempts <= 3 {
			return update.Recoverable(errors.New("connection refused")).For(site)
		}
		stop()
		return update.Success("created the Service").For(site)
	}

	policy, err := update.NewPolicy[string](update.Options{Recorder: update.LegacyRecorder(recorder)})
	if err != nil {
		log.Fatal(err)
	}
	if err := policy.Run(ctx, workQueue, 4, sync); err != nil {
		log.Fatal(err)
	}

	fmt.Println(attempts, "attempts")
	for range len(recorder.Events) {
		fmt.Println(<-recorder.Events)
	}
	// Output:
	// 4 attempts
	// Warning SyncRecoverableError connection refused
	// Normal SyncSuccess created the Service
}

func ExamplePolicy_Apply() {
	ctx := context.Background()
	policy, err := update.NewPolicy[string](update.Options{})
	if err != nil {
		log.Fatal(err)
	}
	workQueue := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
	defer workQueue.ShutDown()
	workQueue.Add("shop/web")
	syncHandler := func(context.Context, string) error { return errors.New("connection refused") }

	processNextItem := func() bool {
		key, shutdown := workQueue.Get()
		if shutdown {
			return false
		}
		defer workQueue.Done(key)
		policy.Apply(ctx, workQueue, key, update.FromError(syncHandler(ctx, key)))
		return true
	}
	processNextItem()
	processNextItem()

	for _, f := range policy.Failing() {
		fmt.Println(f.Key, f.Kind, f.Attempts, f.Message)
	}
	// Output: shop/web Recoverable 2 connection refused
}

func ExamplePolicy_Result() {
	// With controller-runtime, also set Terminal: reconcile.TerminalError.
	policy, err := update.NewPolicy[string](update.Options{IncompleteDelay: 10 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	fmt.Println(policy.Result(ctx, "shop/web", update.Incomplete(errors.New("no address yet"))))
	fmt.Println(policy.Result(ctx, "shop/web", update.Recoverable(errors.New("connection refused"))))
	// Output:
	// 10s <nil>
	// 0s connection refused
}

func ExampleFromError() {
	parseReplicas := func() error {
		return update.Fatal(errors.New(`"many" is not a number`)).WithReason("InvalidSpec").Err()
	}

	status := update.FromError(fmt.Errorf("read replicas: %w", parseReplicas()))

	fmt.Println(status.Kind(), status.Reason(), status.Message())
	// Output: Fatal InvalidSpec read replicas: "many" is not a number
}

func ExampleJoin() {
	status := update.Join(
		update.Success("created the Service"),
		update.Fatal(errors.New("the host name is invalid")),
		update.FromError(errors.New("write status: connection refused")),
	)

	fmt.Println(status.Kind(), status.Message())
	// Output: Recoverable the host name is invalid; write status: connection refused
}

// App stands for a custom resource with a status subresource.
type App struct {
	metav1.PartialObjectMetadata
	Status struct {
		ObservedGeneration int64
		Conditions         []metav1.Condition
	}
}

func ExampleStatus_SetConditions() {
	app := &App{} // your own copy of the cached object
	app.Generation = 1
	writeStatus := func(_ context.Context, app *App) error {
		for _, c := range app.Status.Conditions {
			fmt.Printf("  write %s=%s %s\n", c.Type, c.Status, c.Reason)
		}
		return nil
	}

	finish := func(ctx context.Context, status update.Status) update.Status {
		stopping := errors.Is(ctx.Err(), context.Canceled)
		if !stopping && status.SetConditions(&app.Status.Conditions, &app.Status.ObservedGeneration, app.Generation) {
			// The sync may have used up its deadline, and must still be able to say so.
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			err := writeStatus(ctx, app)
			written := update.FromError(err)
			if apierrors.IsNotFound(err) {
				written = written.Quiet() // Deleted meanwhile; if it lasts, it is reported.
			}
			status = update.Join(status, written)
		}
		return status.For(app)
	}

	for _, status := range []update.Status{
		update.Incomplete(errors.New("1 of 3 replicas is ready")).WithReason("RollingOut").Quiet(),
		update.Noop(""),
		update.FromError(apierrors.NewConflict(corev1.Resource("services"), "web", errors.New("stale"))),
		update.Fatal(errors.New("port 0 is invalid")).WithReason("InvalidSpec"),
	} {
		fmt.Println(status)
		finish(context.Background(), status)
	}
	// Output:
	// Incomplete: 1 of 3 replicas is ready
	//   write Ready=False RollingOut
	//   write Reconciling=True RollingOut
	// Noop
	//   write Ready=True Synced
	// Recoverable: Operation cannot be fulfilled on services "web": stale
	// Fatal: port 0 is invalid
	//   write Ready=False InvalidSpec
	//   write Stalled=True InvalidSpec
}

func ExamplePolicy_Check() {
	policy, err := update.NewPolicy[string](update.Options{SyncTimeout: 2 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	livez := func(w http.ResponseWriter, _ *http.Request) {
		if err := policy.Check(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
		}
	}

	reply := httptest.NewRecorder()
	livez(reply, nil)
	fmt.Println(reply.Code)
	// Output: 200
}

func ExampleStatus_Condition() {
	var conditions []metav1.Condition

	for _, status := range []update.Status{
		update.Incomplete(errors.New("secret tls not found")).WithReason("SecretMissing"),
		update.Success("created the Service"),
		update.Noop(""),
	} {
		changed := meta.SetStatusCondition(&conditions, status.Condition("Ready", 1))
		fmt.Println(conditions[0].Status, conditions[0].Reason, "write:", changed)
	}
	// Output:
	// False SecretMissing write: true
	// True Synced write: true
	// True Synced write: false
}
