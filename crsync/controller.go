package crsync

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

// Options configures a [Controller]. The zero value spreads nothing and records
// no Events.
type Options struct {
	_ struct{}

	// Window is the time over which the initial list and each resync are spread.
	// Divide the number of objects by the reconciles per second that you can
	// afford. It begins with the first worker. A resync period that is shorter is
	// stretched to it. Zero means no delay.
	Window time.Duration

	// Settled says whether an object of a first list may be spread. It is not asked
	// about one that is being deleted, and must not change its argument.
	//
	// Nil means [queue.DefaultSettled], for which the status must report an observed
	// generation, and Kubernetes' own kinds are never settled.
	Settled func(metav1.Object) bool

	// Group shares the workers among groups of requests, such as namespaces; see
	// [queue.NewFair]. Nil means first in, first out.
	Group func(reconcile.Request) string

	// Queue configures the queue. Its Name is refused: the queue has that of the
	// controller. A nil MetricsProvider means controller-runtime's, and a zero
	// Logger the controller's.
	//
	// A RetryRate of zero means 10 where controller-runtime has such a limit, which
	// is with neither its priority queue nor a RateLimiter of yours. Elsewhere it
	// means none.
	Queue queue.Config

	// Policy configures retries and Events. SyncTimeout, DrainTimeout and Terminal
	// are refused, since controller-runtime runs the workers.
	Policy update.Options
}

func (o Options) validate() error {
	var errs []error
	refuseIf := func(invalid bool, field string, value any, remedy string) {
		if invalid {
			errs = append(errs, fmt.Errorf("crsync: Options.%s is %v; %s", field, value, remedy))
		}
	}
	refuseIf(o.Window < 0, "Window", o.Window, "use a positive duration, or zero for no delay")
	refuseIf(o.Queue.Name != "", "Queue.Name", o.Queue.Name, "name the controller with the builder's Named")
	refuseIf(o.Queue.RetryRate < 0 || math.IsNaN(o.Queue.RetryRate), "Queue.RetryRate", o.Queue.RetryRate, "use a positive number, math.Inf(1) for no limit, or zero for controller-runtime's default")
	refuseIf(o.Queue.CacheTimeout < 0, "Queue.CacheTimeout", o.Queue.CacheTimeout, "use a positive duration, or zero for the default")
	refuseIf(o.Policy.SyncTimeout != 0, "Policy.SyncTimeout", o.Policy.SyncTimeout, "use ReconciliationTimeout in controller.Options")
	refuseIf(o.Policy.DrainTimeout != 0, "Policy.DrainTimeout", o.Policy.DrainTimeout, "leave it unset, since the manager cancels every reconcile as it stops")
	refuseIf(o.Policy.Terminal != nil, "Policy.Terminal", "set", "leave it unset, since a Fatal is always a reconcile.TerminalError")
	return errors.Join(errs...)
}

// Controller adapts one controller-runtime controller. Give the builder both its
// [Controller.Options] and the result of [Controller.Wrap] or [Controller.Sync].
// It is safe for concurrent use.
type Controller struct {
	manager manager.Manager
	primary client.Object
	kind    schema.GroupVersionKind
	opts    Options
	policy  *update.Policy[reconcile.Request]

	missingOptionsReport, unsettledHint, unwatchedHint sync.Once

	optionsTaken atomic.Bool
	logger       atomic.Pointer[logr.Logger]  // logger has the fields that the builder's would.
	queue        atomic.Pointer[requestQueue] // queue is nil until the controller starts its sources.
}

// New returns a Controller, or an error that names each invalid option.
//
// primary is an empty object of the kind that the requests name, in the form that
// For watches: with builder.OnlyMetadata, a PartialObjectMetadata that has its
// kind set. It is read from the manager's cache. Without [Install], that starts
// an informer if the cache has none for this kind and form.
//
// A controller with no For, such as a singleton, passes a kind that it watches. A
// request that names no object of that kind is not spread at start, and gets an
// Event only if its Status names an object.
func New(mgr manager.Manager, primary client.Object, opts Options) (*Controller, error) {
	if mgr == nil {
		return nil, errors.New("crsync: New: the manager is nil")
	}
	if v := reflect.ValueOf(primary); v.Kind() != reflect.Pointer || v.IsNil() {
		return nil, fmt.Errorf("crsync: New: the primary object is %#v; pass what For gets, such as &v1.App{}", primary)
	}
	kind, err := apiutil.GVKForObject(primary, mgr.GetScheme())
	if err != nil {
		return nil, fmt.Errorf("crsync: New: find kind of %T: %w", primary, err)
	}

	policyOptions := opts.Policy
	policyOptions.CallerLogsErrors = true // The controller does, in the line that users' alerts look for.
	policy, err := update.NewPolicy[reconcile.Request](policyOptions)
	if err != nil {
		err = fmt.Errorf("crsync: Options.Policy: %w", err)
	}
	if err := errors.Join(opts.validate(), err); err != nil {
		return nil, err
	}

	c := &Controller{manager: mgr, primary: emptyLike(primary, kind), kind: kind, opts: opts, policy: policy}
	c.setName(strings.ToLower(kind.Kind))
	return c, nil
}

// Policy returns the Policy that acts on each result, for [update.Policy.Failing].
func (c *Controller) Policy() *update.Policy[reconcile.Request] { return c.policy }

// Handler serves the page of [queue.Queue.Handler] in plain text: an overview, or with
// ?key=namespace/name what that request waits for and how its last reconciles went. It
// shows names and the messages of errors, so nothing is served unless you mount it:
//
//	mgr.AddMetricsServerExtraHandler("/debug/app", c.Handler())
//
// The page has the causes and the writes of reconciles only after [Install], and only
// for kinds that the manager caches. The same holds for the log lines about loops that
// [queue.Config.Logger] describes. An object that has left its cache's selectors counts
// as deleted. Until the workers start, the page answers with status 503.
func (c *Controller) Handler() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if q := c.queue.Load(); q != nil && !q.replays.isWaiting() {
			q.Handler().ServeHTTP(w, r)
		} else {
			http.Error(w, "The controller has not started its workers. Either this replica is not the leader, or a cache has not synced.", http.StatusServiceUnavailable)
		}
	})
}

// Options returns own with NewQueue and LogConstructor set, for the builder's
// WithOptions. A LogConstructor must be in own: the builder's WithLogConstructor
// would replace this one, and repeated errors would be logged again.
//
// own.RateLimiter is the queue's limiter; nil means that of [queue.New]. An event
// cancels a key's pending delay only where controller-runtime would have used its
// priority queue, which does the same.
//
// Priorities become the two lanes of a [queue.Queue]. An event, a handler's delay
// or a Result is urgent if its priority is zero or more, and background work if it
// is below. Without one, the first two are urgent, and a Result keeps the lane of
// its reconcile. No priority makes a retry urgent under a Queue.RetryRate. Events
// with handler.LowPriority are spread over the Window.
//
// Options panics if own.NewQueue is set, or if it is called twice.
func (c *Controller) Options(own controller.Options) controller.Options {
	if own.NewQueue != nil {
		panic("crsync: Controller.Options: NewQueue is set; leave it unset, and configure the queue with Options.Queue")
	}
	if c.optionsTaken.Swap(true) {
		panic("crsync: Controller.Options: called twice; call New once for each controller")
	}

	newLogger := own.LogConstructor
	if newLogger == nil {
		newLogger = c.builderLogger
	}

	// NewQueue is handed a default in place of a nil limiter, so this one is kept.
	settings := c.queueSettings(own)
	own.NewQueue = func(name string, _ workqueue.TypedRateLimiter[reconcile.Request]) workqueue.TypedRateLimitingInterface[reconcile.Request] {
		c.setName(name)
		settings := settings
		settings.config.Name = name
		if settings.config.Logger.IsZero() {
			settings.config.Logger = newLogger(nil)
		}
		q := c.newRequestQueue(settings)
		if other := c.queue.Swap(q); other != nil && !other.ShuttingDown() {
			c.builderLogger(nil).Error(nil, "Two controllers share one crsync.Controller, so their retries and writes get mixed up; call New once for each controller")
		}
		return q
	}

	own.LogConstructor = func(request *reconcile.Request) logr.Logger {
		if request == nil {
			// A running controller asks for this logger when a watch is added, and gives
			// no other sign of that.
			if q := c.queue.Load(); q != nil {
				q.replays.expectList()
			}
			return newLogger(nil)
		}
		return withoutErrors(newLogger(request), isUnreported)
	}
	return own
}

// setName is first given the builder's default name, and then the real one, which
// only NewQueue is told.
func (c *Controller) setName(name string) {
	logger := c.manager.GetLogger().WithValues("controller", name, "controllerGroup", c.kind.Group, "controllerKind", c.kind.Kind)
	c.logger.Store(&logger)
}

// builderLogger has the fields of the builder's own LogConstructor, which the
// builder leaves out once the options have one.
func (c *Controller) builderLogger(request *reconcile.Request) logr.Logger {
	logger := *c.logger.Load()
	if request == nil {
		return logger
	}
	return logger.WithValues(c.kind.Kind, klog.KRef(request.Namespace, request.Name), "namespace", request.Namespace, "name", request.Name)
}
