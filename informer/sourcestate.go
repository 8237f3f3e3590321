package informer

import (
	"fmt"
	"time"
)

const (
	// One or two relists that end early are routine: a version expires, or a
	// server restarts. This many in a row mean that the cache is frozen.
	maxEarlyEnds = 3

	// maxWatchWait is how long a request for a watch may go unanswered. The REST
	// client tries a lost connection ten times in silence, which can take minutes.
	maxWatchWait = 5 * time.Second

	// maxListWait is twice the time after which an API server, by default, ends a
	// list itself. The reflector sets no timeout, and would wait for ever.
	maxListWait = 2 * time.Minute
)

// sourceState is what a source has learned from its calls. source.mu guards it.
// A watch that follows a whole list shows that all is well, and resets it.
type sourceState struct {
	// A list that works does not clear watchErr: the two need separate permissions.
	listErr, watchErr error
	transformErr      error // of a listed object; it fails the whole list

	// earlyEnds counts the lists in a row that expired or were cut, which the
	// reflector tries again without a word. earlyEndErr ended the last of them.
	earlyEnds   int
	earlyEndErr error

	// waitingSince is when the first of the requests for a watch was made that
	// the server has not answered. It is zero if there is none.
	waitingSince time.Time

	// listingSince is when the page that is being read was asked for. It is zero
	// if there is none.
	listingSince time.Time

	// stalls counts the streamed lists in a row that stalled. A plain list does not
	// reset it, so that a later relist on the same server loses one timeout, not two.
	stalls       int
	plainListDue bool

	watchTried  bool
	absent      bool // an optional kind that the server does not serve
	pageExpired bool // the next list must be read whole
	pauses      int  // so far, between streamed lists that failed
}

// watching notes that a watch is open on a complete cache. Whether the server is
// behind that watch is not known yet.
func (state *sourceState) watching() {
	*state = sourceState{watchTried: true, waitingSince: state.waitingSince, stalls: state.stalls}
}

// streamed notes that the bookmark which ends a streamed list has arrived.
func (state *sourceState) streamed() {
	state.watching()
	state.stalls = 0
}

func (state *sourceState) watchFailed(err error) { state.watchTried, state.watchErr = true, err }

func (state *sourceState) endedEarly(err error) {
	state.earlyEnds++
	state.earlyEndErr = err
}

func (state *sourceState) requested() {
	if state.waitingSince.IsZero() {
		state.waitingSince = time.Now()
	}
}

func (state *sourceState) answered() { state.waitingSince = time.Time{} }

// listed notes that the last page of a list has arrived.
func (state *sourceState) listed() {
	state.listErr, state.earlyEnds = nil, 0
	state.answered()
}

// err says why the cache may be out of date.
func (state sourceState) err() error {
	switch {
	case state.listErr != nil:
		return fmt.Errorf("cannot list: %w", state.listErr)
	case state.transformErr != nil:
		return state.transformErr
	case state.watchErr != nil:
		return fmt.Errorf("cannot watch: %w", state.watchErr)
	case state.earlyEnds >= maxEarlyEnds:
		return fmt.Errorf("cannot list: %d lists in a row ended early: %w", state.earlyEnds, state.earlyEndErr)
	case !state.waitingSince.IsZero() && time.Since(state.waitingSince) >= maxWatchWait:
		return fmt.Errorf("cannot watch: no answer for %v; the connection to the API server timed out or was lost",
			time.Since(state.waitingSince).Round(time.Second))
	case !state.listingSince.IsZero() && time.Since(state.listingSince) >= maxListWait:
		return fmt.Errorf("cannot list: no answer for %v", time.Since(state.listingSince).Round(time.Second))
	}
	return nil
}
