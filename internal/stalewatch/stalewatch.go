// Package stalewatch lets a handler tell its informer that the watch has gone
// silent. It joins the queue, which knows that a write is overdue, to the
// informer, which can replace the watch, so that neither imports the other.
package stalewatch

import "reflect"

// Handler is an event handler that can tell when its informer is behind.
type Handler interface {
	// SetWatchReplacer is called once, while the handler is being added to an
	// informer of a Factory. Other informers never call it.
	//
	// replace ends the informer's watch if that is silent, and the informer then
	// resumes from its last version. It does not block. It acts at most once a
	// minute and ignores the other calls, so call it again for as long as the
	// informer is behind.
	SetWatchReplacer(replace func())
}

// KindHandler is a handler that must know what its informer holds, so that it does not
// blame the watch for a write of another kind.
type KindHandler interface {
	// SetKind is called as SetWatchReplacer is.
	SetKind(kind string, goType reflect.Type)
}
