package endstate

import (
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
)

const suffixLength = 5 // of a generated name

var (
	// A time is written as in RFC 3339, or as time.Time prints itself.
	timePattern = regexp.MustCompile(`\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d| [+-]\d{4} \w+)?`)
	uidPattern  = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)
)

// Masker replaces the times, UIDs and generated suffixes of one run anywhere in
// a text, since controllers copy them into labels, names and messages. The zero
// value knows no generated names.
type Masker struct {
	generated []string
	deleted   []string // those of generated that no object has any more
}

// AddGenerated notes a name that the server made from a generateName.
func (m *Masker) AddGenerated(name string) {
	if !slices.Contains(m.generated, name) {
		m.generated = append(m.generated, name)
	}
}

// AtEnd returns a Masker that marks each generated name which is not among those
// that exist. A field that still names a deleted child then differs from one
// that names its successor.
func (m Masker) AtEnd(exist sets.Set[string]) Masker {
	m.deleted = slices.DeleteFunc(slices.Clone(m.generated), exist.Has)
	return m
}

// ID returns the ID of an object of this run.
func (m Masker) ID(resource schema.GroupResource, name string) ID {
	m.deleted = nil // An object keeps its ID if its name holds that of a deleted one.
	return ID{resource, m.mask(name)}
}

func (m Masker) mask(text string) string {
	// The prefix of a later name may hold an earlier name, so the later goes first.
	for _, name := range slices.Backward(m.generated) {
		if !strings.Contains(text, name) {
			continue
		}
		masked := name[:len(name)-suffixLength] + "*"
		if slices.Contains(m.deleted, name) {
			masked += "(deleted)"
		}
		text = strings.ReplaceAll(text, name, masked)
	}
	return uidPattern.ReplaceAllLiteralString(maskTimes(text), "UID")
}

func maskTimes(text string) string { return timePattern.ReplaceAllLiteralString(text, "TIME") }
