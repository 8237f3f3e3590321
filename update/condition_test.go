package update_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/ctrlsync/ctrlsync/update"
)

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

func withoutTime(message string) string {
	text, _, _ := strings.Cut(message, " (as of ")
	return text
}

func summarize(conditions []metav1.Condition) (summary []string) {
	for _, c := range conditions {
		summary = append(summary, fmt.Sprintf("%s=%s %s %s", c.Type, c.Status, c.Reason, withoutTime(c.Message)))
	}
	return summary
}

func TestSetConditionsGoesFromAnyKindToAnyOther(t *testing.T) {
	results := []struct {
		status update.Status
		want   []string
	}{
		{update.Success("made"), []string{"Ready=True Synced "}},
		{update.Noop("fine"), []string{"Ready=True Synced "}},
		{update.Incomplete(errBoom).Quiet().WithReason("Rolling"), []string{"Ready=False Rolling boom", "Reconciling=True Rolling boom"}},
		{update.Recoverable(errBoom).WithReason("Same"), []string{"Ready=False Same boom", "Reconciling=True Same boom"}},
		{update.Fatal(errBoom).WithReason("Same"), []string{"Ready=False Same boom", "Stalled=True Same boom"}},
	}
	for _, from := range results {
		for _, to := range results {
			theirs := metav1.Condition{Type: "Theirs", Status: metav1.ConditionUnknown, Reason: "Why", LastTransitionTime: metav1.Now()}
			conditions, observed := []metav1.Condition{theirs}, int64(-1)
			require.True(t, from.status.SetConditions(&conditions, &observed, 3))

			assert.Equal(t, !slices.Equal(from.want, to.want), to.status.SetConditions(&conditions, &observed, 3))
			assert.Equal(t, theirs, conditions[0])
			assert.Equal(t, to.want, summarize(conditions[1:]))
			assert.Empty(t, validation.ValidateConditions(conditions, field.NewPath("conditions")))

			assert.True(t, to.status.SetConditions(&conditions, &observed, 4))
			assert.EqualValues(t, 4, observed)
			for _, c := range conditions[1:] {
				assert.EqualValues(t, 4, c.ObservedGeneration)
			}
		}
	}
}

func TestSetConditionsReportsAChangeOfObservedAlone(t *testing.T) {
	var conditions []metav1.Condition
	update.Noop("").SetConditions(&conditions, nil, 3)
	assert.True(t, update.Noop("").SetConditions(&conditions, new(int64), 3))
}

func TestATransientFailureWritesNoStatus(t *testing.T) {
	conflict, quiet := update.FromError(fmt.Errorf("update the child: %w", errConflict)), update.Recoverable(errBoom).Quiet()
	tests := []struct {
		name      string
		status    update.Status
		transient bool
	}{
		{"a Conflict", conflict, true},
		{"a Quiet Recoverable", quiet, false},
		{"a Quiet Conflict", conflict.Quiet(), true},
		{"a terminating namespace", update.FromError(errTerminating()), true},
		{"a cancellation", update.FromError(&url.Error{Err: context.Canceled}), true},
		{"several, with a Success", update.Join(conflict, update.Success("made"), conflict), true},
		{"a Quiet join of Recoverables", update.Join(update.Recoverable(errBoom), conflict).Quiet(), false},
		{"a former leader's write", update.FromError(&url.Error{Err: errWriteGateClosed}), true},
		{"a timeout", update.FromError(context.DeadlineExceeded), false},
		{"an apply's ownership Conflict", update.FromError(errOwnership), false},
		{"a Conflict with another error", update.FromError(errors.Join(errConflict, errBoom)), false},
		{"a Conflict with a Quiet wait", update.Join(conflict, update.Incomplete(errBoom).Quiet()), false},
		{"a Quiet Fatal", update.Fatal(errConflict).Quiet(), false},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var conditions []metav1.Condition
			var observed int64
			require.True(t, tt.status.SetConditions(&conditions, &observed, 1), "a new object gets a status in any case")
			update.Noop("").SetConditions(&conditions, &observed, 1)

			assert.Equal(t, !tt.transient, tt.status.SetConditions(&conditions, &observed, 2))
			assert.Equal(t, tt.transient, meta.IsStatusConditionTrue(conditions, "Ready"))
			assert.Equal(t, tt.transient, observed == 1, "the edit has not been synced")
		})
	}
}

func TestARecoverablesChangingNumbersWriteNoStatus(t *testing.T) {
	const first, second = "read 10.0.0.1:5012: reset (request a81f)", "read 10.0.0.7:61200: reset (request 9c)"
	recoverable := func(text string) update.Status { return update.Recoverable(errors.New(text)).WithReason("Down") }
	tests := []struct {
		name       string
		status     update.Status
		generation int64
		want       string
	}{
		{"other numbers", recoverable(second), 1, first},
		{"another word", recoverable("read 10.0.0.1:5012: refused (request a81f)"), 1, "read 10.0.0.1:5012: refused (request a81f)"},
		{"a word for a number", recoverable("read proxy: reset (request a81f)"), 1, "read proxy: reset (request a81f)"},
		{"more words", recoverable(first + " 2"), 1, first + " 2"},
		{"another reason", recoverable(second).WithReason("Other"), 1, second},
		{"another generation", recoverable(second), 2, second},
		{"an Incomplete, whose numbers are progress", update.Incomplete(errors.New(second)).WithReason("Down"), 1, second},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			var conditions []metav1.Condition
			recoverable(first).SetConditions(&conditions, nil, 1)

			assert.Equal(t, tt.want != first, tt.status.SetConditions(&conditions, nil, tt.generation))
			assert.Equal(t, []string{tt.want, tt.want}, []string{conditions[0].Message, withoutTime(conditions[1].Message)})
		})
	}
}

func TestARecoverablesMessageIsSteadyForFiveMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var conditions []metav1.Condition
		answered := func(code int) bool {
			return update.Recoverable(fmt.Errorf("answered %d", code)).SetConditions(&conditions, nil, 1)
		}
		began := time.Now()
		require.True(t, answered(503))

		time.Sleep(5*time.Minute - time.Second)
		require.False(t, answered(401))
		time.Sleep(time.Second)
		require.True(t, answered(401))
		assert.Equal(t, "answered 401", conditions[0].Message)
		assert.Equal(t, "answered 401 (as of 2000-01-01T00:05:00Z)", conditions[1].Message)
		assert.False(t, answered(500), "the five minutes begin again")

		time.Sleep(time.Hour)
		assert.False(t, answered(401), "the same text is not written again")
		for _, c := range conditions {
			assert.True(t, c.LastTransitionTime.Time.Equal(began), c.Type)
		}
	})
}

func TestAStoredMessageWithNoUsableTimeGivesWayOnlyToNewText(t *testing.T) {
	for _, stored := range []string{"answered 503", "answered 503 (as of 2999-01-01T00:00:00Z)"} {
		var conditions []metav1.Condition
		update.Recoverable(errors.New("answered 503")).SetConditions(&conditions, nil, 1)
		conditions[1].Message = stored

		assert.False(t, update.Recoverable(errors.New("answered 503")).SetConditions(&conditions, nil, 1))
		assert.True(t, update.Recoverable(errors.New("answered 401")).SetConditions(&conditions, nil, 1))
	}
}

func TestTheLongestMessageLeavesRoomForItsTime(t *testing.T) {
	var conditions []metav1.Condition
	long := update.Recoverable(errors.New(strings.Repeat("世", 20_000)))

	require.True(t, long.SetConditions(&conditions, nil, 1))
	assert.Empty(t, validation.ValidateConditions(conditions, field.NewPath("conditions")))
	assert.False(t, long.SetConditions(&conditions, nil, 1))
}

func TestTheMessageOfAFatalOrAnIncompleteIsAlwaysTheLatest(t *testing.T) {
	for _, fail := range []func(error) update.Status{update.Fatal, update.Incomplete} {
		synctest.Test(t, func(t *testing.T) {
			var conditions []metav1.Condition
			fail(errors.New("port 8080")).SetConditions(&conditions, nil, 1)
			time.Sleep(30 * time.Second)

			require.True(t, fail(errors.New("port 9090")).SetConditions(&conditions, nil, 1))
			assert.Equal(t, []string{"port 9090", "port 9090"}, []string{conditions[0].Message, conditions[1].Message})
		})
	}
}
