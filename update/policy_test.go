package update_test

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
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

func errTerminating() error {
	err := apierrors.NewForbidden(deployments, "web", errBoom)
	err.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: corev1.NamespaceTerminatingCause}}
	return err
}

func TestQuietFailures(t *testing.T) {
	terminating := errTerminating()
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
		{"a former leader's write", update.FromError(&url.Error{Err: errWriteGateClosed}), false, true},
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

func TestARecoverableIsQuietForFiveMinutesAtMost(t *testing.T) {
	quiet, waiting := update.Recoverable(errBoom).Quiet(), update.Incomplete(errBoom).Quiet()
	tests := []struct {
		name     string
		statuses []update.Status // one a minute, over and over
		want     int             // the minute of the first Warning, or -1
	}{
		{"a Quiet Recoverable", []update.Status{quiet}, 5},
		{"one with a delay of its own", []update.Status{quiet.After(time.Minute)}, 5},
		{"one beside a Quiet wait", []update.Status{update.Join(quiet, waiting)}, 5},
		{"one between Conflicts", []update.Status{quiet, update.FromError(errConflict)}, 5},
		{"one whose object is edited", []update.Status{quiet, quiet, quiet, quiet.For(edited(1)), quiet.For(edited(2))}, 5},
		{"a terminating namespace", []update.Status{update.FromError(errTerminating())}, 5},
		{"one that passes in time", []update.Status{quiet, quiet, quiet, quiet, quiet, update.Noop("")}, -1},
		{"one now and then in a long wait", []update.Status{waiting, waiting, quiet}, -1},
		{"a standby's writes", []update.Status{update.FromError(errWriteGateClosed)}, -1},
		{"a Quiet Incomplete", []update.Status{waiting}, -1},
		{"a Quiet Fatal", []update.Status{update.Fatal(errBoom).Quiet()}, -1},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, update.Options{})
			for minute := range 60 {
				f.apply(update.Join(tt.statuses[minute%len(tt.statuses)], update.Noop("").For(web)))
				f.clock.Step(time.Minute)
			}

			assert.Equal(t, tt.want, slices.IndexFunc(f.outcomes, func(o update.Outcome) bool { return o.Reported }))
			assert.Equal(t, tt.want >= 0, len(f.events.Events()) > 0)
			assert.Equal(t, tt.want >= 0, len(f.log.Errors()) > 0)
		})
	}
}

func TestACancellationIsQuietHoweverLongTheKeyHasFailed(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Recoverable(errBoom).Quiet())
	f.clock.Step(time.Hour)
	stopped, stop := context.WithCancel(f.ctx)
	stop()

	f.Apply(stopped, new(queueCalls), key, update.FromError(context.Canceled))

	assert.Empty(t, f.log.Entries())
}

type notedCalls struct{ queueCalls }

func (c *notedCalls) NoteResult(_, kind, message string, failing bool) {
	c.queueCalls = append(c.queueCalls, fmt.Sprint("NoteResult ", kind, " ", message, " ", failing))
}

func TestTheQueueIsToldEachResultLast(t *testing.T) {
	for _, tt := range []struct {
		status update.Status
		want   string
	}{
		{update.Noop("fine"), "Forget, NoteResult Noop fine false"},
		{update.Success("made"), "Forget, NoteResult Success made false"},
		{update.Fatal(errBoom).Quiet(), "Forget, NoteResult Fatal boom true"},
		{update.Recoverable(errBoom).Quiet(), "AddRateLimited, NoteResult Recoverable boom true"},
		{update.Incomplete(errBoom), "Forget, AddAfter 5s, NoteResult Incomplete boom true"},
		{update.Incomplete(errBoom).Quiet(), "Forget, AddAfter 5s, NoteResult Incomplete boom false"},
	} {
		f, calls := newFixture(t, update.Options{}), notedCalls{}
		f.Apply(f.ctx, &calls, key, tt.status)
		assert.Equal(t, tt.want, strings.Join(calls.queueCalls, ", "))
	}
}

func TestANilErrorIsNotLoggedAsNothingToDo(t *testing.T) {
	p, log := newPolicy(t, update.Options{}), testkit.NewLog(4)
	p.Apply(log.In(t.Context()), new(queueCalls), key, update.FromError(nil))
	p.Apply(log.In(t.Context()), new(queueCalls), key, update.Noop("up to date"))

	require.Len(t, log.Entries(), 2)
	assert.Equal(t, "Sync ended without an error", log.Entries()[0].Message)
	assert.Equal(t, "Sync had nothing to do", log.Entries()[1].Message)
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
