package update_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ctrlsync/ctrlsync/update"
)

// terminalError matches by type, as controller-runtime's does.
type terminalError struct{ cause error }

func terminal(cause error) error       { return &terminalError{cause} }
func (e *terminalError) Error() string { return fmt.Sprint("terminal: ", e.cause) }
func (e *terminalError) Unwrap() error { return e.cause }

func (e *terminalError) Is(target error) bool {
	_, ok := target.(*terminalError)
	return ok
}

func TestResultIsADelayOrAnError(t *testing.T) {
	hourly := update.Noop("").After(time.Hour)
	tests := []struct {
		name   string
		status update.Status
		delay  time.Duration
		err    string
	}{
		{"Noop", update.Noop(""), 0, ""},
		{"Success", update.Success(""), 0, ""},
		{"Fatal", update.Fatal(errBoom), 0, "terminal: boom"},
		{"Recoverable", update.Recoverable(errBoom), 0, "boom"},
		{"Incomplete", update.Incomplete(errBoom), 5 * time.Second, ""},
		{"quiet", update.Recoverable(errConflict), 5 * time.Millisecond, ""},
		{"a Quiet Recoverable", update.Recoverable(errBoom).Quiet(), 5 * time.Millisecond, ""},
		{"a Quiet Fatal", update.Fatal(errBoom).Quiet(), 0, ""},
		{"Retry-After", update.Recoverable(apierrors.NewTooManyRequests("", 7)), 7 * time.Second, ""},
		{"a later sibling", update.Join(hourly, update.Recoverable(errBoom)), 0, "boom"},
		{"a sibling of a Fatal", update.Join(hourly, update.Fatal(errBoom)), time.Hour, ""},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			f := newFixture(t, update.Options{Terminal: terminal})
			delay, err := f.Result(f.ctx, key, tt.status)
			assert.GreaterOrEqual(t, delay, tt.delay)
			assert.LessOrEqual(t, delay, tt.delay+tt.delay/4)
			if tt.err == "" {
				require.NoError(t, err)
			} else {
				require.EqualError(t, err, tt.err)
				assert.Empty(t, f.log.Entries(), "the caller logs what it is given")
			}

			delay, err = f.Result(f.ctx, "other", tt.status.After(time.Minute))
			require.NoError(t, err)
			assert.Equal(t, time.Minute, delay)
		})
	}
}

func TestResultsOwnBackoffGrowsWithJitterUntilAnEdit(t *testing.T) {
	f, throttled := newFixture(t, update.Options{}), update.FromError(apierrors.NewTooManyRequests("slow down", 1))
	delayFor := func(s update.Status, least time.Duration) time.Duration {
		delay, err := f.Result(f.ctx, key, s)
		require.NoError(t, err)
		require.GreaterOrEqual(t, delay, least)
		require.LessOrEqual(t, delay, least+least/4)
		return delay
	}

	distinct := map[time.Duration]bool{}
	for i := range 30 {
		distinct[delayFor(throttled.For(web), min(max(time.Second, 5*time.Millisecond<<i), 5*time.Minute))] = true
	}
	assert.Greater(t, len(distinct), 25)
	delayFor(throttled.For(edited(1)), time.Second)
}

func TestResultLogsAFatalThatItCannotReturn(t *testing.T) {
	f := newFixture(t, update.Options{})
	delay, err := f.Result(f.ctx, key, update.Fatal(errBoom).For(web))

	require.NoError(t, err)
	assert.Zero(t, delay)
	assert.Len(t, f.log.Errors(), 1)
	assert.Equal(t, []string{"SyncFatalError"}, f.events.Reasons())
}

func TestResultKeepsASiblingsWakeUpOnceTheBackoffPassesIt(t *testing.T) {
	f := newFixture(t, update.Options{})
	var delays []time.Duration
	for range 10 {
		delay, err := f.Result(f.ctx, key, update.Join(update.Recoverable(errBoom), update.Noop("").After(time.Second)))
		require.Equal(t, delay == 0, err != nil)
		delays = append(delays, delay)
	}
	assert.Equal(t, []time.Duration{0, time.Second, time.Second}, delays[7:])
}

func TestARecoverableIsNeverTerminal(t *testing.T) {
	notFound := apierrors.NewNotFound(deployments, "web")
	s := update.Join(update.Fatal(terminal(errBoom)), update.Recoverable(notFound).WithReason("Lost"))

	for _, opts := range []update.Options{{Terminal: terminal}, {}} {
		f := newFixture(t, opts)
		_, err := f.Result(f.ctx, key, s)

		require.NotErrorIs(t, err, terminal(nil))
		require.ErrorIs(t, err, errBoom)
		assert.True(t, apierrors.IsNotFound(err))
		assert.Equal(t, "Lost", update.FromError(err).Reason())
		if opts.Terminal != nil {
			assert.NotErrorAs(t, err, new(*terminalError))
		}
	}
}

func TestARecoverableHidesATerminalSentinel(t *testing.T) {
	stop := errors.New("stop")
	mark := func(err error) error { return errors.Join(stop, err) }
	f := newFixture(t, update.Options{Terminal: mark})

	_, err := f.Result(f.ctx, key, update.Recoverable(mark(errBoom)))

	require.ErrorIs(t, err, errBoom)
	assert.NotErrorIs(t, err, stop)
}
