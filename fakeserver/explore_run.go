package fakeserver

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/bubble"
)

const (
	restartDelay    = time.Second
	longestShutdown = 10 * time.Second // after which Run is left behind
	longestSpread   = 2 * time.Hour    // of the first syncs after a restart
	mostAttempts    = 20               // of a run that a chance deadlock of upstream's keeps stalling

	// Each calm run begins at another time and resourceVersion, so that whatever a
	// controller derives from those differs among them, and is not compared.
	calmTimeStep    = time.Hour + time.Minute + time.Second + time.Millisecond
	calmVersionStep = 1000
)

// run is one run of a Scenario. The bubble's own goroutine only waits, while one
// goroutine runs the script and another the controller, so that a problem can
// end the run while the script sleeps.
type run struct {
	*exploration
	server *Server
	log    *runLog

	process atomic.Pointer[process] // the latest life of the controller
	lives   atomic.Int32
	cause   atomic.Pointer[problem] // the first problem that ends the run
	aborted chan struct{}           // closed once there is a cause
}

// process holds the context of one call of Run, which ends in a crash or with the run.
type process struct {
	ctx context.Context
	end context.CancelFunc
}

// run makes one run in a bubble of its own.
func (x *exploration) run(t *testing.T, f fault) *result {
	x.runs++
	var finished atomic.Pointer[result]
	attempt := func(t *testing.T) {
		// Every crash makes client-go log pages of errors, which would bury the report.
		if !x.repeating || f.name == "" {
			t.Cleanup(bubble.MuteKlog())
		}
		// The end of the test's context and of the server wakes an aborted script that waits
		// on either. It must be done with t first, since to fail an ended test is a panic.
		t.Cleanup(func() { time.Sleep(time.Nanosecond) })
		steps := 0
		if f.isCalm() {
			steps = len(x.calm)
		}
		time.Sleep(time.Duration(steps) * calmTimeStep)
		r := &run{exploration: x, server: New(t, x.Server), aborted: make(chan struct{})}
		r.log = newRunLog(f, r.server.newActivity(x.ignore), r.abort)
		r.server.locked(func() {
			r.server.run = r
			r.server.version += uint64(steps) * calmVersionStep
		})
		finished.Store(r.perform(t))
	}
	err := bubble.Run(t, attempt)
	for attempts := 1; errors.Is(err, bubble.ErrQueueDeadlock) && attempts < mostAttempts; attempts++ {
		err = bubble.Run(t, attempt)
	}
	switch {
	case err != nil:
		return &result{fault: f, problems: []problem{{key: "stall", text: err.Error(), final: true}}}
	case finished.Load() == nil:
		return &result{} // New has refused the options, and said why.
	}
	return finished.Load()
}

func (r *run) perform(t *testing.T) *result {
	defer r.server.observe(observer{request: r.log.add, afterWrite: r.faultAfter})()
	t.Cleanup(bubble.OnPanic(r.panicked))
	r.startFault()

	ctx, stop := context.WithCancel(context.Background())
	stopped, scripted := make(chan struct{}), make(chan struct{})
	var res *result
	var scriptEnded, scriptFailed bool
	go func() {
		defer close(stopped)
		time.Sleep(time.Nanosecond) // The script goes first, until it blocks.
		for ctx.Err() == nil {
			r.live(ctx)
		}
	}()
	go func() {
		defer close(scripted)
		defer func() {
			if r.cause.Load() != nil {
				_ = recover() // The script has lost its controller, and the cause is what to report.
			}
		}()
		if r.Script != nil {
			r.Script(t, r.server)
		}
		scriptEnded, scriptFailed = true, t.Failed()
		r.checkIgnore(t)
		res = r.settledResult()
		if r.Check != nil {
			r.Check(t, r.server)
		}
	}()

	select {
	case <-scripted:
	case <-r.aborted:
	}
	stop()
	if p := r.cause.Load(); p != nil {
		aborted := r.log.result(r.server, false, *p)
		r.awaitPause()
		return aborted
	}
	switch {
	case res == nil && (scriptEnded || !t.Failed()):
		res = &result{} // Ignore is wrong, or Script has skipped the test.
	case res == nil || scriptFailed:
		res = r.log.result(r.server, false, problem{key: "script", final: true, text: "Script failed, with the message above. " +
			"If it relies on the controller's work, it must first sleep for a few minutes or call Settle."})
	case t.Failed():
		res.problems = append(res.problems, problem{key: "check", final: true, text: "Check failed, with the message above."})
	case res.fault.isCalm() && !res.heardFromController:
		res.problems = append(res.problems, problem{key: "silent", text: "The controller made no request. Run must build its clients from the config that it is given."})
	case res.fault.isCalm() && len(res.writes) == 0 && r.Check == nil:
		res.problems = append(res.problems, res.idleness())
	}
	<-stopped
	// Time stops when the bubble's own goroutine ends, and whoever sleeps then is never freed.
	time.Sleep(time.Minute)
	return res
}

// awaitPause lets the script of an aborted run finish its requests. It is left
// asleep after that, whereas a request would fail as the test's context ends.
func (r *run) awaitPause() {
	const pause, mostPauses = 50 * time.Millisecond, 100
	for range mostPauses {
		began := time.Now()
		time.Sleep(pause)
		var last time.Time
		if r.server.locked(func() { last = r.log.lastRequestOfTest }); last.Before(began) {
			return
		}
	}
}

// live calls Run, and returns after a crash or once ctx ends.
func (r *run) live(ctx context.Context) {
	l, p, returned := r.server.newLife(), &process{}, make(chan struct{})
	p.ctx, p.end = context.WithCancel(ctx)
	r.process.Store(p)
	r.lives.Add(1)
	outcome := "Run ended its goroutine."
	go func() {
		defer close(returned)
		defer func() {
			if value := recover(); value != nil {
				outcome = "Run panicked: " + bubble.DescribePanic(value)
			}
		}()
		err := r.Run(p.ctx, l.config())
		if outcome = describeEarlyReturn(err); r.isInjected(err) {
			p.end()
		}
	}()
	select {
	case <-returned:
	case <-p.ctx.Done():
	}
	if p.ctx.Err() == nil {
		r.abort(problem{key: "returned", text: outcome})
		<-ctx.Done()
	}
	l.cutOff()
	select {
	case <-returned:
	case <-time.After(longestShutdown):
	}
	select {
	case <-ctx.Done():
	case <-time.After(restartDelay):
		r.server.locked(func() {
			r.server.timeline.add(entry{exchange: exchange{at: time.Now(), sender: byController}, note: "starts again"})
		})
	}
}

// isInjected reports whether err came from a fault. A process may exit when a write
// fails as it starts, and Kubernetes then starts it again. It may not have kept the
// error's type.
func (r *run) isInjected(err error) (injected bool) {
	r.server.locked(func() {
		for message := range r.log.injectedErrors {
			injected = injected || strings.Contains(fmt.Sprint(err), message)
		}
	})
	return injected
}

func describeEarlyReturn(err error) string {
	switch {
	case err == nil:
		return "Run returned nil before its context ended. It must block for as long as the controller runs."
	case strings.Contains(err.Error(), "controller with name") && strings.Contains(err.Error(), "already exists"):
		return fmt.Sprintf("Run returned early: %v\nRun is called many times in one process, so set Controller.SkipNameValidation in the manager's options.", err)
	case strings.Contains(err.Error(), "listen tcp"):
		return fmt.Sprintf("Run returned early: %v\nA run can have no sockets. Turn off the metrics server with Metrics.BindAddress: \"0\", and serve no probes, pprof or webhooks.", err)
	}
	return fmt.Sprintf("Run returned early: %v", err)
}

// faultAfter ends Run's context before the server cuts its config off, so that
// the controller does not take its own crash for an outage.
func (r *run) faultAfter(e exchange) faultKind {
	kind := r.log.faultAfter(e)
	if kind == faultCrash {
		r.process.Load().end()
	}
	return kind
}

// panicked ignores what goroutines do after a crash, when they would not exist.
func (r *run) panicked(description string) {
	if p := r.process.Load(); p != nil && p.ctx.Err() == nil {
		// The value may name an object or an address, but the calls are the same each time.
		_, calls, _ := strings.Cut(description, "\n")
		r.abort(problem{key: "panic" + calls, text: "The controller panicked: " + description})
	}
}

// abort ends the run. It does not block, so an observer may call it.
func (r *run) abort(p problem) {
	if r.cause.CompareAndSwap(nil, &p) {
		close(r.aborted)
	}
}

func (r *run) startFault() {
	if start := r.log.fault.start; start != nil {
		start(r.server)
	}
}

// settle is Settle for a Script, whose later steps must meet the fault too.
func (r *run) settle() {
	r.settleOrAbort()
	r.startFault()
}

// settledResult gives a controller that has restarted more time before a difference
// counts, because it may spread its first syncs over longer than Settle waits.
// Other runs get none, since a periodic sync would hide a stuck status.
func (r *run) settledResult() *result {
	r.settleOrAbort()
	first := r.log.result(r.server, true)
	if first.fault.isCalm() || r.lives.Load() == 1 || len(r.differences(first)) == 0 {
		return first
	}
	for deadline := time.Now().Add(longestSpread); time.Now().Before(deadline); {
		r.settleOrAbort()
		if later := r.log.result(r.server, true); len(r.differences(later)) == 0 {
			return later
		}
	}
	return first
}

func (r *run) settleOrAbort() {
	if l := r.server.settle(r.ignore); l != nil {
		r.server.locked(func() { r.abort(r.log.problemOf(l)) })
		runtime.Goexit()
	}
}

// checkIgnore comes after the script, which may create CRDs.
func (r *run) checkIgnore(t *testing.T) {
	for i, rule := range r.ignore {
		if !r.server.serves(rule.Resource) {
			t.Fatalf(`fakeserver: Scenario.Ignore has %q, but the server has no resource %q; use the plural in lower case, such as "statefulsets"`, r.Ignore[i], rule.Resource)
		}
	}
}
