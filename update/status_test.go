package update_test

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlsync/ctrlsync/internal/testkit"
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
	assert.Equal(t, []testkit.Event{{Object: web, Type: "Warning", Reason: "NoSecret", Action: "Sync", Note: "sync: boom"}}, f.events.Events())
}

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

func TestConditionDoesNotFlapBetweenSuccessAndNoop(t *testing.T) {
	for _, s := range []update.Status{update.Success("made").WithReason("Made"), update.Noop("fine")} {
		got := s.Condition("Ready", 3)
		got.LastTransitionTime = metav1.Time{}
		assert.Equal(t, metav1.Condition{Type: "Ready", Status: "True", Reason: "Synced", ObservedGeneration: 3}, got)
	}
}

func TestConditionReasons(t *testing.T) {
	for reason, want := range map[string]string{
		"": "SyncFatalError", "Bad_Spec:2,x": "Bad_Spec:2,x", "no such secret": "noSuchSecret", "404 gone:": "gone", "!": "SyncFatalError",
	} {
		got := update.Fatal(errBoom).WithReason(reason).Condition("Ready", 1)
		assert.Equal(t, want, got.Reason)
		assert.Equal(t, metav1.ConditionFalse, got.Status)
		assert.Equal(t, "boom", got.Message)
	}
}

func TestConditionAlwaysPassesValidation(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	pieces := []string{"a", "Z", "7", "_", ",", ":", " ", "-", "é", "世", "\xff", "%s", "\n"}
	text := func(longest int) string {
		var b strings.Builder
		for range random.IntN(longest) {
			b.WriteString(pieces[random.IntN(len(pieces))])
		}
		return b.String()
	}
	for i := range 300 {
		s := update.Incomplete(errors.New(text(40_000))).WithReason(text([]int{4, 4_000}[i%2]))
		c := s.Condition("Ready", random.Int64N(5)-1)

		require.Empty(t, validation.ValidateCondition(c, field.NewPath("condition")))
		require.True(t, utf8.ValidString(c.Message))
	}
}
