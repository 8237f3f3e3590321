package update

import (
	"fmt"
	"hash/crc32"
	"strings"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// events.k8s.io refuses anything longer, and the recorder then drops the Event.
const (
	maxEventReason = 128
	maxEventNote   = 1024
)

// Recorder writes Events. The EventRecorder of k8s.io/client-go/tools/events
// is one; for that of tools/record, see [LegacyRecorder].
//
// An Event's text is literal, valid UTF-8 and cut to 1,024 bytes; the log has all
// of it. Its action is "Sync-" and a checksum of that text.
type Recorder interface {
	Eventf(regarding, related runtime.Object, eventtype, reason, action, note string, args ...any)
}

// LegacyRecorder adapts the EventRecorder of k8s.io/client-go/tools/record.
// For a nil recorder it returns nil, which means no Events.
func LegacyRecorder(r interface {
	Event(obj runtime.Object, eventtype, reason, message string)
}) Recorder {
	if nilcheck.IsNil(r) {
		return nil
	}
	return legacyRecorder(r.Event)
}

type legacyRecorder func(obj runtime.Object, eventtype, reason, message string)

func (record legacyRecorder) Eventf(regarding, _ runtime.Object, eventtype, reason, _, note string, args ...any) {
	record(regarding, eventtype, reason, fmt.Sprintf(note, args...))
}

func (p *Policy[K]) recordEvent(obj runtime.Object, eventtype, reason, message string) {
	if p.opts.Recorder == nil || obj == nil {
		return
	}
	note := fit(message, maxEventNote)
	p.opts.Recorder.Eventf(obj, nil, eventtype, fit(reason, maxEventReason), eventAction(note), "%s", note)
}

// eventAction returns an action that differs from note to note. tools/events
// merges Events that differ only in their notes into one series, and stores only
// the first note.
func eventAction(note string) string {
	return fmt.Sprintf("Sync-%08x", crc32.ChecksumIEEE([]byte(note)))
}

// fit returns text as valid UTF-8 of at most limit bytes.
func fit(text string, limit int) string {
	text = strings.ToValidUTF8(text, string(utf8.RuneError))
	if len(text) <= limit {
		return text
	}
	for !utf8.RuneStart(text[limit]) {
		limit--
	}
	return text[:limit]
}
