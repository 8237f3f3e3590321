package stockparity_test

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

const (
	seeds   = 6
	objects = 12

	// writeMargin is how many more writes ctrlsync may send than client-go, refused
	// ones included. An edit resets the backoff, so the Conflicts that follow it
	// are retried more often. And goroutines run in no fixed order.
	writeMargin = 1.25
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	klog.SetLogger(klog.Logger{})
	m.Run()
}

// outcome is how all the seeds of one controller ended.
type outcome struct {
	states        []string
	wrong, writes int
}

// play runs a controller through each seed's edits and faults. Settle fails the
// test unless it then goes quiet.
func play(t *testing.T, start loop, s style) (o outcome) {
	for seed := range uint64(seeds) {
		synctest.Test(t, func(t *testing.T) {
			client, random := fake.NewSimpleClientset(), rand.New(rand.NewPCG(seed, 0))
			server, w := fakeserver.Serve(t, client), &world{Interface: client, ctx: t.Context()}
			// Half of the objects are in the initial list.
			for i := range objects / 2 {
				s.edit(w, testkit.Name(i), 0)
			}
			start(t, client, s)
			// A relist makes up for lost work, so half of the seeds have nothing but lag.
			if seed%2 == 1 {
				server.Disturb(seed)
			}

			for i := range objects {
				for _, resource := range []string{"pods", "deployments", "jobs"} {
					server.Lag(resource, time.Duration(random.IntN(3000))*time.Millisecond)
				}
				for n := range 2 + random.IntN(5) {
					if n > 0 || i >= objects/2 {
						s.edit(w, testkit.Name(i), n)
					}
					time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				}
			}
			server.Settle()

			o.writes -= w.writes
			for _, action := range client.Actions() {
				if verb := action.GetVerb(); verb != "get" && verb != "list" && verb != "watch" {
					o.writes++
				}
			}
			for i := range objects {
				state, right := s.state(w, testkit.Name(i))
				if o.states = append(o.states, state); !right {
					o.wrong++
				}
			}
		})
	}
	return o
}

func TestAControllerThatIsRightOnClientGoStaysRight(t *testing.T) {
	for name, s := range map[string]style{
		"it skips a status that the cache agrees with": skipsAnEqualStatus,
		"it is driven by its own status":               drivenByItsStatus,
		"its primary kind is Pods":                     labelsPods,
		"it has a finalizer":                           hasAFinalizer,
		"it stamps the time":                           stampsTheTime,
	} {
		t.Run(name, func(t *testing.T) {
			stock := play(t, stockLoop, s)
			assert.Zero(t, stock.wrong, "on client-go alone")

			for with, ours := range map[string]loop{
				"the defaults":                    ourLoop(newOurQueue, queue.Options{}),
				"client-go's queue, and a window": ourLoop(newStockQueue, queue.Options{Window: time.Minute}),
			} {
				got := play(t, ours, s)
				t.Logf("%d writes with %s, and %d on client-go alone", got.writes, with, stock.writes)
				assert.Equal(t, stock.states, got.states, with)
				assert.LessOrEqual(t, float64(got.writes), writeMargin*float64(stock.writes), with)
			}
		})
	}
}

// This shows that the test above can tell, and why ChangedOutsideStatus is no default.
func TestDroppingStatusUpdatesMakesRightControllersWrong(t *testing.T) {
	dropping := ourLoop(newOurQueue, queue.Options{Changed: queue.ChangedOutsideStatus})
	for _, s := range []style{skipsAnEqualStatus, drivenByItsStatus, labelsPods} {
		assert.Positive(t, play(t, dropping, s).wrong)
	}
}
