package main

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/update"
)

const rowFormat = "%6s  %-7s %-12s %-29s %-13s %s"

// account prints a row for each sync of the demonstration. It stands between
// the Policy and both the queue and the recorder, so a row shows what the
// Policy really did.
type account struct {
	*queue.Queue[cache.ObjectName]
	began time.Time

	// Of the sync in progress; there is one worker.
	status      update.Status
	event, next string

	mu  sync.Mutex
	out io.Writer
}

func newAccount(out io.Writer) *account {
	a := &account{out: out, began: time.Now()}
	a.print(fmt.Sprintf(rowFormat, "TIME", "OBJECT", "RESULT", "EVENT", "NEXT ATTEMPT", "MESSAGE"))
	return a
}

func (a *account) print(line string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	fmt.Fprintln(a.out, strings.TrimRight(line, " "))
}

func (a *account) say(text string) { a.print("\n" + text) }

func (a *account) run(ctx context.Context, c *controller) error {
	a.Queue = c.queue
	return c.policy.Run(ctx, a, 1, func(ctx context.Context, key cache.ObjectName) update.Status {
		a.status, a.event, a.next = c.sync(ctx, key), "-", "-"
		return a.status
	})
}

func (a *account) Eventf(_, _ runtime.Object, eventtype, reason, _, _ string, _ ...any) {
	a.event = eventtype + " " + reason
}

func (a *account) AddAfterInLane(key cache.ObjectName, d time.Duration) {
	a.next = "in " + d.String()
	a.Queue.AddAfterInLane(key, d)
}

func (a *account) AddRateLimited(key cache.ObjectName) {
	a.next = "with backoff"
	a.Queue.AddRateLimited(key)
}

func (a *account) Done(key cache.ObjectName) {
	if a.event != "" { // at shutdown a key is done without a sync
		elapsed := fmt.Sprintf("%.2fs", time.Since(a.began).Seconds())
		a.print(fmt.Sprintf(rowFormat, elapsed, key.Name, a.status.Kind(), a.event, a.next, a.status.Message()))
	}
	a.event = ""
	a.Queue.Done(key)
}
