package update

import "strconv"

// Kind is the way in which a sync ended.
type Kind uint8

const (
	// KindNoop means that the object needed nothing. It is the zero Kind.
	KindNoop Kind = iota
	// KindSuccess means that the sync made a change.
	KindSuccess
	// KindFatal means that the sync failed and would fail again.
	KindFatal
	// KindRecoverable means that the sync failed and a retry may work.
	KindRecoverable
	// KindIncomplete means that the sync waits for something that is not there yet.
	KindIncomplete
)

type kindTraits struct {
	name   string
	reason string // when the Status has none of its own
	rank   int    // the highest wins a Join
}

func (k Kind) traits() kindTraits {
	switch k {
	case KindNoop:
		return kindTraits{"Noop", "", 0}
	case KindSuccess:
		return kindTraits{"Success", "SyncSuccess", 1}
	case KindFatal:
		return kindTraits{"Fatal", "SyncFatalError", 2}
	case KindIncomplete:
		return kindTraits{"Incomplete", "SyncIncomplete", 3}
	case KindRecoverable:
		return kindTraits{"Recoverable", "SyncRecoverableError", 4}
	}
	return kindTraits{name: "Kind(" + strconv.Itoa(int(k)) + ")"}
}

// String returns the name of the kind's constructor, such as "Fatal".
func (k Kind) String() string { return k.traits().name }
