package update_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestInvalidOptionsAreNamed(t *testing.T) {
	for want, opts := range map[string]update.Options{
		"Options.IncompleteDelay is -1s":              {IncompleteDelay: -time.Second},
		"Options.MaxIncompleteDelay is 2s":            {MaxIncompleteDelay: 2 * time.Second},
		"Options.MaxIncompleteDelay is -1s":           {MaxIncompleteDelay: -time.Second},
		"Options.RepeatAfter is 1m0s":                 {RepeatAfter: time.Minute},
		"Options.DrainTimeout is -1s":                 {DrainTimeout: -time.Second},
		"Options.SyncTimeout is -1s":                  {SyncTimeout: -time.Second},
		"Options.Recorder is a nil *testkit.Recorder": {Recorder: (*testkit.Recorder)(nil)},
	} {
		_, err := update.NewPolicy[string](opts)
		assert.ErrorContains(t, err, want)
	}
}

func TestEachKindHasItsEffects(t *testing.T) {
	tests := []struct {
		status            update.Status
		calls, event, log string
	}{
		{update.Success("boom"), "Forget", "Normal SyncSuccess", "INFO"},
		{update.Noop("boom"), "Forget", "", ""},
		{update.Fatal(errBoom), "Forget", "Warning SyncFatalError", "ERROR"},
		{update.Recoverable(errBoom), "AddRateLimited", "Warning SyncRecoverableError", "ERROR"},
		{update.Incomplete(errBoom), "Forget, AddAfter 5s", "Warning SyncIncomplete", "INFO"},
	}
	for _, tt := range tests {
		t.Run(tt.status.Kind().String(), func(t *testing.T) {
			f := newFixture(t, update.Options{})

			assert.Equal(t, tt.calls, f.apply(tt.status.For(web)))

			var event, log string
			for _, e := range f.events.Events() {
				event += e.Type + " " + e.Reason
			}
			for _, e := range f.log.Entries() {
				log += string(e.Type)
			}
			assert.Equal(t, tt.event, event)
			assert.Equal(t, tt.log, log)
			assert.Equal(t, []update.Outcome{{Kind: tt.status.Kind(), Reason: tt.status.Reason(), Reported: tt.status.Err() != nil}}, f.outcomes)
		})
	}
}

func TestQuietFailures(t *testing.T) {
	terminating := apierrors.NewForbidden(deployments, "web", errBoom)
	terminating.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	signal := errors.New("interrupt signal received")
	tests := []struct {
		name           string
		status         update.Status
		stopped, quiet bool
	}{
		{"a Conflict", update.FromError(fmt.Errorf("update: %w", errConflict)), false, true},
		{"a terminating namespace", update.FromError(terminating), false, true},
		{"both", update.Join(update.FromError(errConflict), update.FromError(terminating), update.Noop("")), false, true},
		{"Canceled at shutdown", update.FromError(&url.Error{Err: context.Canceled}), true, true},
		{"the cause of the shutdown", update.FromError(&url.Error{Err: signal}), true, true},
		{"Canceled while running", update.FromError(context.Canceled), false, false},
		{"another error at shutdown", update.FromError(errBoom), true, false},
		{"a Conflict with another error", update.FromError(errors.Join(errConflict, errBoom)), false, false},
		{"a Conflict with a Fatal", update.Join(update.FromError(errConflict), update.Fatal(errConflict)), false, false},
		{"an apply's ownership Conflict", update.FromError(errOwnership), false, false},
		{"a Quiet error", update.Recoverable(errBoom).Quiet(), false, true},
		{"Quiet through wrapping", update.FromError(fmt.Errorf("sync: %w", update.Recoverable(errBoom).Quiet().Err())), false, true},
		{"Quiet under another Status", update.Recoverable(update.Recoverable(errBoom).Quiet().Err()), false, false},
		{"a Conflict with a Quiet wait", update.Join(update.FromError(errConflict), update.Incomplete(errBoom).Quiet()), false, true},
		{"the same through errors.Join", update.FromError(errors.Join(errConflict, update.Incomplete(errBoom).Quiet().Err())), false, true},
		{"a Quiet error with a Fatal", update.Join(update.Recoverable(errBoom).Quiet(), update.Fatal(errBoom)), false, false},
		{"a Quiet join", update.Join(update.Recoverable(errBoom), update.Fatal(errBoom)).Quiet(), false, true},
		{"a Quiet join with a later error", update.Join(update.Join(update.Fatal(errBoom), update.Fatal(errBoom)).Quiet(), update.Recoverable(errBoom)), false, false},
		{"an error with a Quiet Noop", update.Join(update.Noop("").Quiet(), update.Recoverable(errBoom)), false, false},
		{"AlreadyExists", update.FromError(apierrors.NewAlreadyExists(deployments, "web")), false, false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, update.Options{})
			if tt.stopped {
				ctx, cancel := context.WithCancelCause(f.ctx)
				cancel(signal)
				f.ctx = ctx
			}
			assert.Contains(t, f.apply(tt.status.For(web)), "AddRateLimited")
			assert.Equal(t, tt.quiet, f.outcomes[0].Quiet)
			assert.Equal(t, tt.quiet, !f.outcomes[0].Reported)
			assert.Equal(t, tt.quiet, len(f.events.Events()) == 0)
			assert.Equal(t, tt.quiet, len(f.log.Entries()) == 0)
		})
	}
}

func TestAQuietFailureIsRetriedAsItsKindSaysAndLoggedAtLevelTwo(t *testing.T) {
	for _, loud := range []update.Status{update.Fatal(errBoom), update.Incomplete(errBoom), update.Recoverable(errBoom)} {
		f, log := newFixture(t, update.Options{}), testkit.NewLog(2)
		f.ctx = log.In(f.ctx)
		for range 10 {
			require.Equal(t, newFixture(t, update.Options{}).apply(loud), f.apply(loud.Quiet().For(web)))
		}
		assert.Empty(t, f.events.Events())
		assert.Len(t, f.Failing(), 1)
		require.Len(t, log.Entries(), 10)
		assert.Equal(t, 2, log.Entries()[0].Verbosity)

		f.apply(loud.For(web))
		assert.Len(t, f.events.Events(), 1, "the quiet ones have used up no report")
	}
}

func TestTheFourthConflictInARowIsReported(t *testing.T) {
	f := newFixture(t, update.Options{})
	conflict := update.FromError(errConflict).For(web)
	for _, s := range []update.Status{conflict, conflict, conflict, update.Noop(""), conflict, conflict, conflict} {
		f.apply(s)
	}
	assert.Empty(t, f.events.Events())

	f.apply(conflict)
	assert.Len(t, f.events.Events(), 1)
	assert.Len(t, f.log.Errors(), 1)
}

func TestANoopDoesNotAllocate(t *testing.T) {
	p, q := newPolicy(t, update.Options{Recorder: &testkit.Recorder{}, Observe: func(context.Context, update.Outcome) {}}), newQueue(t)
	ctx, name := t.Context(), testkit.Name(1)
	assert.Zero(t, testing.AllocsPerRun(100, func() { p.Apply(ctx, q, name, update.Noop("fine").For(web)) }))
	assert.Zero(t, testing.AllocsPerRun(100, func() { p.Apply(ctx, q, name, update.Join(update.Noop("fine"), update.FromError(nil))) }))
}
