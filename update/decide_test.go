package update_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestDecideSaysWhatHappensNext(t *testing.T) {
	tests := []struct {
		name   string
		status update.Status
		want   update.Next
	}{
		{"a Noop", update.Noop(""), update.Next{Forget: true}},
		{"a Success that asks for more", update.Success("").After(time.Hour), update.Next{Forget: true, Delay: time.Hour}},
		{"a Fatal", update.Fatal(errBoom), update.Next{Forget: true, KeepLane: true, Reported: true, Failing: true}},
		{"a Conflict", update.FromError(errConflict), update.Next{Retry: true, KeepLane: true, Failing: true}},
		{
			"a Retry-After beside a delay", update.Join(update.FromError(apierrors.NewTooManyRequests("", 7)), update.Noop("").After(time.Hour)),
			update.Next{Retry: true, RetryAfter: 7 * time.Second, Delay: time.Hour, KeepLane: true, Reported: true, Failing: true},
		},
		{"an Incomplete", update.Incomplete(errBoom), update.Next{Forget: true, Delay: 5 * time.Second, KeepLane: true, Reported: true, Failing: true}},
		{"a quiet Incomplete", update.Incomplete(errBoom).Quiet(), update.Next{Forget: true, Delay: 5 * time.Second, KeepLane: true}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, update.Options{})

			assert.Equal(t, tt.want, f.Decide(f.ctx, key, tt.status.For(web)))
			assert.Equal(t, tt.want.Reported || tt.status.Kind() == update.KindSuccess, len(f.events.Events()) == 1)
			assert.False(t, f.Decide(f.ctx, key, tt.status.For(web)).Reported, "a repeat")
		})
	}
}

func TestObserveGetsTheTimeThatTheStepsTook(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.Decide(f.ctx, key, update.Noop("").Took(time.Second))
	f.Decide(f.ctx, key, update.Join(update.Fatal(errBoom).Took(time.Second), update.Noop("").Took(time.Second)))

	assert.Equal(t, time.Second, f.outcomes[0].Duration)
	assert.Equal(t, 2*time.Second, f.outcomes[1].Duration)
}

func TestCallerLogsErrorsLeavesOutOnlyTheErrorLine(t *testing.T) {
	f, log := newFixture(t, update.Options{CallerLogsErrors: true}), testkit.NewLog(2)
	for _, s := range []update.Status{update.Recoverable(errBoom), update.Recoverable(errBoom), update.Fatal(errBoom), update.Incomplete(errBoom)} {
		f.Decide(log.In(f.ctx), key, s.For(web))
	}

	require.Len(t, log.Entries(), 2)
	assert.Equal(t, "Sync is still failing", log.Entries()[0].Message)
	assert.Equal(t, "Sync is waiting", log.Entries()[1].Message)
	assert.Len(t, f.events.Events(), 3)
}
