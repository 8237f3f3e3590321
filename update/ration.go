package update

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
)

// client-go's spam filter lets 25 Warnings about an object through, then one
// every five minutes, whatever their reasons. Retries of one generation get
// some of the 25 and are then held to that same pace, so that they leave room
// for the Warning that matters.
const (
	spamRefill          = 5 * time.Minute
	topicsPerGeneration = 8
	variationsPerStreak = 3 // new text, or a return to an earlier topic
	fatalsPerStreak     = 3 // the same, kept for Fatals: they have no retry to report them later

	rememberedTopics = 32
)

// subject is the object and generation that a Warning is about.
type subject struct {
	uid        types.UID
	generation int64
	present    bool // tells an object from none where, as on fakes, the rest is zero
}

// topic is a Warning less its text.
type topic struct {
	subject subject
	kind    Kind
	reason  string
}

type warning struct {
	topic
	message string
}

func warningOf(s Status) warning {
	about := subject{present: s.object != nil}
	if ref, ok := s.object.(*corev1.ObjectReference); ok {
		about.uid = ref.UID
	} else if obj, err := meta.Accessor(s.object); err == nil {
		about.uid, about.generation = obj.GetUID(), obj.GetGeneration()
	}
	return warning{topic{about, s.kind, s.Reason()}, s.Message()}
}

// ration decides which of a streak's failures are reported. It compares with
// the last one reported, so a change that is held back is reported by a later retry.
type ration struct {
	last       warning
	lastAt     time.Time
	topics     []topic // reported so far
	variations int
	fatals     int
}

func (r *ration) allow(w warning, now time.Time, repeatAfter time.Duration) bool {
	silence := now.Sub(r.lastAt)
	switch {
	case w == r.last:
		if silence < repeatAfter {
			return false
		}
	case r.hasRoomFor(w.topic), silence >= spamRefill:
	case r.variations < variationsPerStreak:
		r.variations++
	case w.kind == KindFatal && r.fatals < fatalsPerStreak:
		r.fatals++
	default:
		return false
	}

	r.last, r.lastAt = w, now
	if !slices.Contains(r.topics, w.topic) {
		if len(r.topics) == rememberedTopics {
			r.topics = slices.Delete(r.topics, 0, 1)
		}
		r.topics = append(r.topics, w.topic)
	}
	return true
}

// hasRoomFor reports whether t is new, and either fits its generation's share
// or is the first of its kind there.
func (r *ration) hasRoomFor(t topic) bool {
	used, firstOfKind := 0, true
	for _, seen := range r.topics {
		if seen == t {
			return false
		}
		if seen.subject == t.subject {
			used++
			firstOfKind = firstOfKind && seen.kind != t.kind
		}
	}
	return firstOfKind || used < topicsPerGeneration
}
