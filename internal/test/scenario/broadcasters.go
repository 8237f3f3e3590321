package scenario

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/record"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

// Broadcaster runs one of client-go's Event broadcasters until the test ends. It calls
// wrote with the reason of each write that it would send to the API server.
type Broadcaster func(t *testing.T, wrote func(reason string)) update.Recorder

// ToolsRecord is the older Broadcaster, which has a spam filter.
func ToolsRecord(t *testing.T, wrote func(reason string)) update.Recorder {
	broadcaster := record.NewBroadcaster(record.WithContext(testkit.Silent(t.Context())))
	t.Cleanup(broadcaster.Shutdown)
	broadcaster.StartRecordingToSink(recordSink(wrote))
	return update.LegacyRecorder(broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{}))
}

// ToolsEvents is the newer Broadcaster, which merges repeats into a series.
func ToolsEvents(t *testing.T, wrote func(reason string)) update.Recorder {
	broadcaster := events.NewBroadcaster(eventsSink(wrote))
	t.Cleanup(broadcaster.Shutdown)
	require.NoError(t, broadcaster.StartRecordingToSinkWithContext(testkit.Silent(t.Context())))
	return broadcaster.NewRecorder(scheme.Scheme, "scenario")
}

type recordSink func(reason string)

func (wrote recordSink) Create(event *corev1.Event) (*corev1.Event, error) {
	wrote(event.Reason)
	return event, nil
}

func (wrote recordSink) Update(event *corev1.Event) (*corev1.Event, error) {
	return wrote.Create(event)
}

func (wrote recordSink) Patch(event *corev1.Event, _ []byte) (*corev1.Event, error) {
	return wrote.Create(event)
}

type eventsSink func(reason string)

func (wrote eventsSink) Create(_ context.Context, event *eventsv1.Event) (*eventsv1.Event, error) {
	wrote(event.Reason)
	return event, nil
}

func (wrote eventsSink) Update(ctx context.Context, event *eventsv1.Event) (*eventsv1.Event, error) {
	return wrote.Create(ctx, event)
}

func (wrote eventsSink) Patch(ctx context.Context, event *eventsv1.Event, _ []byte) (*eventsv1.Event, error) {
	return wrote.Create(ctx, event)
}
