package update_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"

	"github.com/ctrlsync/ctrlsync/update"
)

func TestConstructors(t *testing.T) {
	tests := []struct {
		status                update.Status
		kind, reason, message string
		failed                bool
	}{
		{update.Status{}, "Noop", "", "", false},
		{update.Noop("fine"), "Noop", "", "fine", false},
		{update.Success("made"), "Success", "SyncSuccess", "made", false},
		{update.Fatal(errBoom), "Fatal", "SyncFatalError", "boom", true},
		{update.Recoverable(errBoom), "Recoverable", "SyncRecoverableError", "boom", true},
		{update.Incomplete(errBoom).WithReason("NoSecret"), "Incomplete", "NoSecret", "boom", true},
		{update.Fatal(nil), "Fatal", "SyncFatalError", "Fatal failure with no cause given", true},
		{update.FromError((*fs.PathError)(nil)), "Recoverable", "SyncRecoverableError", "Recoverable failure with no cause given", true},
	}
	for _, tt := range tests {
		assert.Equal(t, tt.kind, tt.status.Kind().String())
		assert.Equal(t, tt.reason, tt.status.Reason())
		assert.Equal(t, tt.message, tt.status.Message())
		assert.Equal(t, tt.failed, tt.status.Err() != nil)
	}
	assert.Equal(t, "Kind(9)", update.Kind(9).String())
	assert.False(t, reflect.TypeFor[update.Status]().Comparable())
}

func TestFromError(t *testing.T) {
	fatal, waiting := update.Fatal(errBoom).Err(), update.Incomplete(errBoom).Err()
	tests := []struct {
		name string
		err  error
		want update.Kind
	}{
		{"nil is a Noop", nil, update.KindNoop},
		{"a plain error is retried", errBoom, update.KindRecoverable},
		{"wrapping keeps the kind", fmt.Errorf("a: %w", fmt.Errorf("b: %w", fatal)), update.KindFatal},
		{"the outer kind wins", update.Fatal(fmt.Errorf("gave up: %w", waiting)).Err(), update.KindFatal},
		{"errors.Join ranks its members", errors.Join(fatal, waiting), update.KindIncomplete},
		{"a plain member makes a join retry", errors.Join(fatal, errors.New("write status")), update.KindRecoverable},
		{"an Aggregate ranks its members", fmt.Errorf("x: %w", utilerrors.NewAggregate([]error{fatal, waiting})), update.KindIncomplete},
		{"only Fatal members stay Fatal", utilerrors.NewAggregate([]error{fatal, fatal}), update.KindFatal},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			got := update.FromError(tt.err)

			assert.Equal(t, tt.want, got.Kind())
			if tt.err != nil {
				assert.Equal(t, tt.err.Error(), got.Message())
				assert.ErrorIs(t, got.Err(), errBoom)
			}
		})
	}
}

func TestStatusSurvivesWrapping(t *testing.T) {
	f := newFixture(t, update.Options{})
	sent := update.Incomplete(errBoom).For(web).WithReason("NoSecret").After(time.Minute)

	calls := f.apply(update.FromError(fmt.Errorf("sync: %w", sent.Err())))

	assert.Equal(t, "Forget, AddAfter 1m0s", calls)
	require.Equal(t, []string{"NoSecret sync: boom"}, f.notes())
	assert.Same(t, web, f.events.Events()[0].Object)
}

func TestStringGivesTheKindAndTheMessage(t *testing.T) {
	assert.Equal(t, "Noop, Success: made, Fatal: boom", fmt.Sprintf("%v, %v, %v", update.Status{}, update.Success("made"), update.Fatal(errBoom)))
}

// Every method of these panics, since it is promoted from a nil pointer.
type (
	emptyAPIError  struct{ *apierrors.StatusError }
	emptyPathError struct{ *fs.PathError }
)

func TestAnErrorThatPanicsIsAnOrdinaryFailure(t *testing.T) {
	for name, err := range map[string]error{
		"a nil API error in a join":   errors.Join(errBoom, (*apierrors.StatusError)(nil)),
		"a nil error in a deep join":  errors.Join(errors.Join((*fs.PathError)(nil), errBoom), errConflict),
		"a nil error in an Aggregate": utilerrors.NewAggregate([]error{errBoom, (*fs.PathError)(nil)}),
		"an empty API error":          fmt.Errorf("%w: %w", errBoom, emptyAPIError{}),
		"an empty wrapper":            errors.Join(errBoom, emptyPathError{}),
		"a wrapped nil wrapper":       errors.Join(errBoom, fmt.Errorf("open: %w", (*fs.PathError)(nil))),
	} {
		t.Run(name, func(t *testing.T) {
			for _, s := range []update.Status{update.FromError(err), update.Recoverable(err)} {
				f := newFixture(t, update.Options{})
				stopped, stop := context.WithCancel(f.ctx) // so that the Policy looks for a cancellation too
				stop()
				f.ctx = stopped

				assert.Equal(t, "AddRateLimited", f.apply(s.For(web)))
				require.Len(t, f.notes(), 1)
				assert.Contains(t, f.notes()[0], "boom")
				assert.True(t, s.SetConditions(&[]metav1.Condition{{Type: "Ready"}}, nil, 1))

				_, returned := f.Result(f.ctx, key, s)
				require.ErrorContains(t, returned, "boom")
				assert.ErrorIs(t, returned, errBoom)
			}
		})
	}
}
