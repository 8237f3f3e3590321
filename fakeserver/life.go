package fakeserver

import (
	"context"
	"errors"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

var errCutOff = errors.New("fakeserver: the controller has crashed, and its connection is cut off")

// life is one life of a controller's process. A nil life never ends.
type life struct {
	// server is nil once the life is cut off. A controller may leak goroutines
	// that keep its config for good, and they must not keep the store too.
	server atomic.Pointer[Server]
	ctx    context.Context
	cancel context.CancelFunc
}

func (s *Server) newLife() *life {
	l := &life{}
	l.server.Store(s)
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// config is like Config, until the life is cut off.
func (l *life) config() *rest.Config {
	return configOf(&transport{server: l.server.Load, sender: byController, life: l})
}

// cutOff ends the life's watches, and fails its requests from now on. It does not
// take the server's lock.
func (l *life) cutOff() {
	if l != nil {
		l.server.Store(nil)
		l.cancel()
	}
}

func (l *life) isCutOff() bool { return l != nil && l.server.Load() == nil }

func (l *life) done() <-chan struct{} {
	if l == nil {
		return nil
	}
	return l.ctx.Done()
}
