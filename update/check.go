package update

import (
	"cmp"
	"fmt"
	"slices"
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
	now := p.age()
	for _, s := range runningSyncs(p.workers.list()) {
		if took := now - s.startedAt; took/2 >= p.opts.SyncTimeout {
			hung = append(hung, fmt.Sprintf("%v for %v", s.key, took.Round(time.Millisecond)))
		}
	}
	if len(hung) > 0 {
		return fmt.Errorf("update: syncs are running at twice the SyncTimeout of %v: %s", p.opts.SyncTimeout, strings.Join(hung, ", "))
	}
	return nil
}

// age is the Policy's measure of time for syncs. Since costs half as much as Now.
func (p *Policy[K]) age() time.Duration { return p.opts.Clock.Since(p.created) }

type runningSync[K comparable] struct {
	key       K
	startedAt time.Duration // the Policy's age; zero if neither Observe nor SyncTimeout needs it
}

// worker shows what one of Run's workers is doing. Each has a lock of its own,
// so that workers never wait for each other here.
type worker[K comparable] struct {
	mu      sync.Mutex
	busy    bool
	current runningSync[K]
}

func (w *worker[K]) begin(s runningSync[K]) {
	w.mu.Lock()
	w.busy, w.current = true, s
	w.mu.Unlock()
}

func (w *worker[K]) end() {
	w.mu.Lock()
	w.busy = false
	w.mu.Unlock()
}

// runningSyncs returns the longest running first.
func runningSyncs[K comparable](workers []*worker[K]) []runningSync[K] {
	var running []runningSync[K]
	for _, w := range workers {
		w.mu.Lock()
		if w.busy {
			running = append(running, w.current)
		}
		w.mu.Unlock()
	}
	slices.SortStableFunc(running, func(a, b runningSync[K]) int { return cmp.Compare(a.startedAt, b.startedAt) })
	return running
}

// workerSet holds the workers of every call to Run that has not returned.
type workerSet[K comparable] struct {
	mu      sync.Mutex
	workers []*worker[K]
}

func (s *workerSet[K]) add(n int) []*worker[K] {
	added := make([]*worker[K], n)
	for i := range added {
		added[i] = &worker[K]{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.workers = append(s.workers, added...)
	return added
}

// remove takes what add returned, which is still in one piece.
func (s *workerSet[K]) remove(added []*worker[K]) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := slices.Index(s.workers, added[0])
	s.workers = slices.Delete(s.workers, first, first+len(added))
}

func (s *workerSet[K]) list() []*worker[K] {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.workers)
}
