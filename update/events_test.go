package update_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

var _ update.Recorder = events.EventRecorder(nil)

func TestOneSuccessThenNoopsGiveOneEvent(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Success("made").For(web))
	for range 1000 {
		f.apply(update.Noop("").For(web))
	}
	assert.Equal(t, []string{"SyncSuccess"}, f.events.Reasons())
}

func TestAWarningIsRecordedWhenSomethingChanges(t *testing.T) {
	recreated := web.DeepCopy()
	recreated.UID = "new"
	waiting := update.Incomplete(errBoom).For(web)

	tests := map[string]func(*fixture) update.Status{
		"kind":       func(*fixture) update.Status { return update.Recoverable(errBoom).For(web) },
		"reason":     func(*fixture) update.Status { return waiting.WithReason("Other") },
		"text":       func(*fixture) update.Status { return update.Incomplete(errors.New("other")).For(web) },
		"generation": func(*fixture) update.Status { return waiting.For(edited(1)) },
		"UID":        func(*fixture) update.Status { return waiting.For(recreated) },
		"recovery":   func(f *fixture) update.Status { f.apply(update.Noop("")); return waiting },
		"time":       func(f *fixture) update.Status { f.clock.Step(time.Minute); return waiting },
	}
	for name, change := range tests {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, update.Options{})
			f.apply(waiting)
			f.clock.Step(29 * time.Minute)
			f.apply(waiting)
			require.Len(t, f.events.Events(), 1)

			next := change(f)
			f.apply(next)
			f.apply(next)
			assert.Len(t, f.events.Events(), 2)
		})
	}
}

func TestRepeatsAreLoggedAtLevelTwo(t *testing.T) {
	f, log := newFixture(t, update.Options{}), testkit.NewLog(2)
	f.ctx = log.In(f.ctx)
	f.apply(update.Recoverable(errBoom))
	f.apply(update.Recoverable(errBoom))

	require.Len(t, log.Entries(), 2)
	assert.Len(t, log.Errors(), 1)
	assert.Equal(t, 2, log.Entries()[1].Verbosity)
}

func TestAChangeThatWasHeldBackIsRecordedLater(t *testing.T) {
	f := newFixture(t, update.Options{})
	for i := range 100 {
		f.apply(update.Recoverable(fmt.Errorf("attempt %d", i)).For(web))
	}
	require.Len(t, f.events.Events(), 4)

	f.clock.Step(5 * time.Minute)
	f.apply(update.Recoverable(errors.New("attempt 99")).For(web))
	assert.Equal(t, "attempt 99", f.events.Events()[4].Note)
}

func TestAFatalAfterMoreRetriesIsRecordedToo(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Fatal(errors.New("bad image")).For(web))
	for i := range 100 {
		f.apply(update.Recoverable(fmt.Errorf("attempt %d", i)).For(web))
	}
	f.apply(update.Fatal(errors.New("bad port")).For(web))

	recorded := f.events.Events()
	assert.Equal(t, "bad port", recorded[len(recorded)-1].Note)
}

// update/warninglimiter.go relies on this, which upstream does not document: tools/record
// lets 25 Events about an object through, and then one every five minutes.
func TestFatalPassesClientGosSpamFilterAfterAnyRetries(t *testing.T) {
	retries := map[string]func(i int) update.Status{
		"the same Incomplete": func(int) update.Status { return update.Incomplete(errBoom).For(web) },
		"changing text":       func(i int) update.Status { return update.Recoverable(fmt.Errorf("request %d", i)).For(web) },
		"changing reasons":    func(i int) update.Status { return update.Recoverable(errBoom).WithReason(fmt.Sprint("R", i)).For(web) },
		"flapping kinds": func(i int) update.Status {
			return []update.Status{update.Incomplete(errBoom), update.Recoverable(errBoom)}[i%2].For(web)
		},
		"an object only at times": func(i int) update.Status {
			return []update.Status{update.Incomplete(errBoom), update.Incomplete(errBoom).For(web)}[i%2]
		},
	}
	for name, retry := range retries {
		for _, pause := range []time.Duration{time.Millisecond, 5 * time.Second, time.Minute} {
			t.Run(fmt.Sprint(name, " every ", pause), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					ctx, sink := testkit.Silent(t.Context()), fake.NewSimpleClientset().CoreV1().Events(web.Namespace) // field management is slow, and beside the point
					broadcaster := record.NewBroadcaster(record.WithContext(ctx))
					defer broadcaster.Shutdown()
					broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: sink})
					p := newPolicy(t, update.Options{Recorder: update.LegacyRecorder(broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{}))})

					for i := range 1000 {
						p.Apply(ctx, new(queueCalls), key, retry(i))
						time.Sleep(pause)
					}
					p.Apply(ctx, new(queueCalls), key, update.Fatal(errors.New("100% wrong")).For(web))
					synctest.Wait()

					stored, err := sink.List(ctx, metav1.ListOptions{})
					require.NoError(t, err)
					assert.True(t, slices.ContainsFunc(stored.Items, func(e corev1.Event) bool {
						return e.Reason == "SyncFatalError" && e.Message == "100% wrong"
					}))
				})
			})
		}
	}
}

// noteSink keeps the note of each Event that is created. A fake clientset would
// not do: Events are named after the time, which stands still here.
type noteSink struct {
	events.EventSink
	notes chan string
}

func (s noteSink) Create(_ context.Context, e *eventsv1.Event) (*eventsv1.Event, error) {
	s.notes <- e.Note
	return e, nil
}

func (s noteSink) Patch(_ context.Context, e *eventsv1.Event, _ []byte) (*eventsv1.Event, error) {
	return e, nil
}

// update/events.go relies on this, which upstream does not document: tools/events joins
// Events into a series by their action, and not by their note.
func TestEachTextIsStoredByTheEventsRecorder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sink := noteSink{notes: make(chan string, 10)}
		broadcaster := events.NewBroadcaster(sink)
		defer broadcaster.Shutdown()
		require.NoError(t, broadcaster.StartRecordingToSinkWithContext(t.Context()))
		f := newFixture(t, update.Options{Recorder: broadcaster.NewRecorder(scheme.Scheme, "test")})

		for _, s := range []update.Status{
			update.Success("made a"), update.Success("made b"), update.Success("made b"),
			update.Fatal(errors.New("bad image")), update.Fatal(errors.New("bad port")),
		} {
			f.apply(s.For(web))
			synctest.Wait()
		}

		close(sink.notes)
		var stored []string
		for note := range sink.notes {
			stored = append(stored, note)
		}
		assert.Equal(t, []string{"made a", "made b", "bad image", "bad port"}, stored, "the same text still joins a series")
	})
}

func TestEventTextIsValidAndLiteral(t *testing.T) {
	for text, want := range map[string]string{
		strings.Repeat("世", 2000):     strings.Repeat("世", 341),
		"bad \xff\xfe bytes":          "bad \uFFFD bytes",
		"45% of %s":                   "45% of %s",
		strings.Repeat("a\xff", 2000): strings.Repeat("a\uFFFD", 256),
	} {
		f := newFixture(t, update.Options{})
		f.apply(update.Fatal(errors.New(text)).WithReason(text).For(web))

		event := f.events.Events()[0]
		assert.Equal(t, want, event.Note)
		assert.LessOrEqual(t, len(event.Reason), 128)
		assert.True(t, utf8.ValidString(event.Reason))
		assert.EqualError(t, f.log.Errors()[0].Err, text)
	}
}

func TestAMissingObjectGivesOneHintAndNoEvent(t *testing.T) {
	f := newFixture(t, update.Options{})
	f.apply(update.Success("made"))
	f.apply(update.Success("made").For((*appsv1.Deployment)(nil)))
	f.apply(update.Fatal(errBoom).For((*appsv1.Deployment)(nil)))

	assert.Empty(t, f.events.Events())
	assert.Equal(t, 1, strings.Count(f.log.String(), "Status.For"))

	f.apply(update.Fatal(errBoom).For(&appsv1.Deployment{}))
	assert.Len(t, f.events.Events(), 1, "the failure has had no Event yet")
}

func TestANilLegacyRecorderMeansNoEvents(t *testing.T) {
	assert.Nil(t, update.LegacyRecorder(nil))
	assert.Nil(t, update.LegacyRecorder((*record.FakeRecorder)(nil)))
}
