package update_test

import (
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestJoinRanksInAnyOrder(t *testing.T) {
	ranked := []update.Status{
		update.Noop(""), update.Success(""), update.Fatal(errBoom), update.Incomplete(errBoom), update.Recoverable(errBoom),
	}
	for i, a := range ranked {
		for j, b := range ranked {
			want := ranked[max(i, j)].Kind()
			assert.Equal(t, want, update.Join(a, b).Kind())
			if want != update.KindNoop && want != update.KindSuccess {
				assert.Equal(t, want, update.FromError(errors.Join(a.Err(), b.Err())).Kind())
			}
		}
	}
	assert.Equal(t, update.KindNoop, update.Join().Kind())
	assert.Equal(t, "a; b", update.Join(update.Success("a"), update.Noop("x"), update.Success(""), update.Success("b")).Message())
}

func TestFatalJoinedWithRecoverableIsRetriedAndBothAreReported(t *testing.T) {
	badSpec, writeFailed := errors.New("bad spec"), errors.New("status write failed")
	fatal, recoverable := update.Fatal(badSpec).For(web), update.Recoverable(writeFailed)

	for _, joined := range []update.Status{update.Join(fatal, recoverable), update.Join(recoverable, fatal)} {
		f := newFixture(t, update.Options{})
		assert.Equal(t, "AddRateLimited", f.apply(joined))
		require.ErrorIs(t, joined.Err(), badSpec)
		require.ErrorIs(t, joined.Err(), writeFailed)
		require.Len(t, f.events.Events(), 1)
		assert.Contains(t, f.events.Events()[0].Note, "bad spec")
		assert.Contains(t, f.events.Events()[0].Note, "status write failed")
	}
}

func TestJoinInALoopKeepsEveryMessage(t *testing.T) {
	var joined update.Status
	for _, text := range []string{"a", "b", "c"} {
		joined = update.Join(joined, update.Recoverable(errors.New(text)))
	}
	assert.Equal(t, "a; b; c", joined.Message())
}

func TestJoinTakesReasonAndObjectFromTheWinningKind(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Join(
		update.Fatal(errBoom).WithReason("Loser").For(testkit.Settled("loser")),
		update.Incomplete(errBoom),
		update.Incomplete(errBoom).WithReason("First").For(web),
		update.Incomplete(errBoom).WithReason("Second").For(testkit.Settled("second")),
	))

	require.Equal(t, []string{"First"}, f.events.Reasons())
	assert.Same(t, web, f.events.Events()[0].Object)
	assert.Equal(t, "SyncRecoverableError", update.Join(update.Fatal(errBoom).WithReason("Loser"), update.Recoverable(errBoom)).Reason())
}

func TestEachSuccessInAJoinIsRecorded(t *testing.T) {
	service, secret := update.Success("service").WithReason("Created"), update.Success("secret").WithReason("Created")
	scaled, conflict := update.Success("to 3").WithReason("Scaled"), update.FromError(errConflict)
	tests := []struct {
		name   string
		status update.Status
		want   []string
	}{
		{"one Event for each reason", update.Join(service, update.Join(scaled, update.Noop("x"), secret)), []string{"Created service; secret", "Scaled to 3"}},
		{"a reason for the whole covers each", update.Join(update.Join(service, scaled).WithReason("All"), secret), []string{"All service; to 3", "Created secret"}},
		{"beside a Conflict", update.Join(update.Success("created"), conflict), []string{"SyncSuccess created"}},
		{"beside a Fatal", update.Join(update.Fatal(errBoom), service).WithReason("Bad"), []string{"Created service", "Bad boom"}},
		{"beside a Quiet wait", update.Join(service, update.Incomplete(errBoom)).Quiet(), []string{"Created service"}},
		{"through an error", update.FromError(fmt.Errorf("sync: %w", update.Join(service, conflict).Err())), []string{"Created service"}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, update.Options{})
			f.apply(tt.status.For(web))
			assert.Equal(t, tt.want, f.notes())
			assert.Equal(t, "Normal", f.events.Events()[0].Type)
		})
	}
}

func TestASuccessBesideAFailureIsNotRecordedAgainWhileUnchanged(t *testing.T) {
	f, waiting := newFixture(t, update.Options{}), update.Incomplete(errBoom).Quiet().For(web)
	applied, scaled := update.Success("applied").WithReason("Applied"), update.Success("to 3").WithReason("Scaled")

	for _, s := range []update.Status{
		update.Join(applied, waiting), update.Join(applied, waiting), waiting, update.Join(applied, waiting),
		update.Join(applied, scaled, waiting),
		update.Join(applied, waiting).For(edited(1)),
		applied.For(edited(1)),
	} {
		f.apply(s)
	}

	assert.Equal(t, []string{"Applied", "Scaled", "Applied", "Applied"}, f.events.Reasons())
}

func TestJoiningInALoopIsLinear(t *testing.T) {
	for _, step := range []update.Status{update.Success("created a child"), update.Noop("the child is fine"), update.Recoverable(errBoom)} {
		allocated := func(steps int) float64 {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			var joined update.Status
			for range steps {
				joined = update.Join(joined, step)
			}
			newFixture(t, update.Options{}).apply(joined.For(web))
			require.Len(t, joined.Message(), steps*len(step.Message()+"; ")-len("; "))
			runtime.ReadMemStats(&after)
			return float64(after.TotalAlloc - before.TotalAlloc)
		}
		assert.Less(t, allocated(10_000), 20*allocated(1000), step.Kind())
	}
}
