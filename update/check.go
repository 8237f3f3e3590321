package update

import (
	"container/list"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// Check is for a liveness probe. Its error names each sync in [Policy.Run] that
// has run for twice [Options.SyncTimeout]: such a sync ignores its context, and
// only a restart will free its worker. Without that option Check has nothing to
// go by, so it returns nil, and logs that once.
func (p *Policy[K]) Check() error {
	if p.opts.SyncTimeout == 0 {
		p.noTimeoutHint.Do(func() {
			klog.Background().Info("Policy.Check cannot find a sync that hangs; set Options.SyncTimeout to the longest that a sync may take")
		})
		return nil
	}
	var hung []string
	now := p.clock.Elapsed()
	for _, s := range p.running.list() {
		if took := now - s.startedAt; took/2 >= p.opts.SyncTimeout {
			hung = append(hung, fmt.Sprintf("%v for %v", s.key, took.Round(time.Millisecond)))
		}
	}
	if len(hung) > 0 {
		return fmt.Errorf("update: syncs are running at twice the SyncTimeout of %v: %s", p.opts.SyncTimeout, strings.Join(hung, ", "))
	}
	return nil
}

// runningSync is a sync that one of Run's workers has begun.
type runningSync[K comparable] struct {
	key       K
	pool      *workerPool[K]
	startedAt time.Duration // on the Policy's clock
}

// runningSyncs holds the syncs in progress, of every call to Run.
type runningSyncs[K comparable] struct {
	mu    sync.Mutex
	syncs list.List // of runningSync[K], the longest running first
}

// add returns the function that removes s again.
func (r *runningSyncs[K]) add(s runningSync[K]) (remove func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.syncs.PushBack(s)
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.syncs.Remove(e)
	}
}

func (r *runningSyncs[K]) list() (syncs []runningSync[K]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for e := r.syncs.Front(); e != nil; e = e.Next() {
		syncs = append(syncs, e.Value.(runningSync[K]))
	}
	return syncs
}
