package update

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// spamRefill is how often client-go's spam filter lets another Warning
	// through, once an object has used up its first 25.
	spamRefill = 5 * time.Minute

	// The shares of those 25 that a warningLimiter gives out.
	reportKeysPerGeneration = 8
	variationsPerRun        = 3
	fatalsPerRun            = 3

	// rememberedReportKeys bounds the memory of a key that fails for ever. A reportKey
	// that has been forgotten counts as new.
	rememberedReportKeys = 32
)

// objectVersion is the object and generation that a report is about.
type objectVersion struct {
	uid        types.UID
	generation int64
	named      bool // tells an object from none where, as on fakes, the rest is zero
}

// reportKey is a report without its message: what failed, and in which way.
type reportKey struct {
	object   objectVersion
	kind     Kind
	panicked bool
	reason   string
}

// report is what the Policy remembers of a Status. It leaves out the object and
// the error, which may be large, and has only as much text as an Event holds.
type report struct {
	reportKey
	message string
}

func reportOf(s Status) report {
	about := objectVersion{named: s.object != nil}
	if ref, ok := s.object.(*corev1.ObjectReference); ok {
		about.uid = ref.UID
	} else if obj, err := meta.Accessor(s.object); err == nil {
		about.uid, about.generation = obj.GetUID(), obj.GetGeneration()
	}
	// Without the clone, the part would keep the whole text alive.
	message := strings.Clone(fit(s.Message(), maxEventNote))
	return report{reportKey{object: about, kind: s.kind, panicked: s.panicked(), reason: s.Reason()}, message}
}

// warningLimiter decides which of a key's failures in a row get a Warning and a
// log line.
//
// client-go's spam filter lets 25 Warnings about an object through, and then one
// every five minutes, whatever their reasons. If retries used those up, the
// Warning that matters, such as a Fatal after an hour of timeouts, would be
// dropped. So the limiter spends fewer than 25 on one generation, and then keeps
// to the filter's pace. The first of these rules that fits a failure decides:
//
//  1. The same as the last one allowed: allowed once repeatAfter has passed, so
//     that an Event stays on the object after the server has expired the first.
//  2. A new reportKey: allowed while its generation has had fewer than
//     reportKeysPerGeneration, and always if it is the generation's first of its kind.
//  3. Anything else is a variation: new text, a return to an earlier reportKey, or a
//     reportKey too many. One is allowed whenever spamRefill has passed since the last
//     Warning, since the filter lets another through by then.
//  4. Sooner than that, variationsPerRun are allowed.
//  5. After those, fatalsPerRun more are allowed for Fatals, which have no
//     retry that could report them later.
//
// A failure is compared with the last one allowed, not the last one seen. So a
// change that was held back is reported by a later retry.
type warningLimiter struct {
	last       report
	lastAt     time.Time
	reportKeys []reportKey // allowed so far, the oldest first
	variations int         // allowed by rule 4
	fatals     int         // allowed by rule 5
}

func (l *warningLimiter) allow(r report, now time.Time, repeatAfter time.Duration) bool {
	silence := now.Sub(l.lastAt)
	switch {
	case r == l.last:
		if silence < repeatAfter {
			return false
		}
	case l.hasRoomFor(r.reportKey):
	case silence >= spamRefill:
	case l.variations < variationsPerRun:
		l.variations++
	case r.kind == KindFatal && l.fatals < fatalsPerRun:
		l.fatals++
	default:
		return false
	}

	l.last, l.lastAt = r, now
	if !slices.Contains(l.reportKeys, r.reportKey) {
		if len(l.reportKeys) == rememberedReportKeys {
			l.reportKeys = slices.Delete(l.reportKeys, 0, 1)
		}
		l.reportKeys = append(l.reportKeys, r.reportKey)
	}
	return true
}

// hasRoomFor is rule 2. A panic counts as a kind of its own, so that earlier
// errors cannot keep its stack out of the log.
func (l *warningLimiter) hasRoomFor(k reportKey) bool {
	used, firstOfKind := 0, true
	for _, seen := range l.reportKeys {
		if seen == k {
			return false
		}
		if seen.object == k.object {
			used++
			firstOfKind = firstOfKind && (seen.kind != k.kind || seen.panicked != k.panicked)
		}
	}
	return firstOfKind || used < reportKeysPerGeneration
}
