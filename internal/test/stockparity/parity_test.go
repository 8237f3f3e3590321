package stockparity_test

import (
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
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

	// timeBound is the bound that docs/guarantees.md gives for a status that changes now
	// and then. The longer ones there are for keys that keep waking themselves.
	timeBound = 10 * time.Second
)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	klog.SetLogger(klog.Logger{})
	m.Run()
}

// outcome is how all the seeds of one controller ended.
type outcome struct {
	states        []string
	delays        []time.Duration // Each is from an object's last edit until it was right, in the seeds without faults.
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

			delays := make([]time.Duration, objects)
			var watchers sync.WaitGroup
			for i := range objects {
				for _, resource := range []string{"pods", "deployments", "jobs"} {
					server.Lag(resource, time.Duration(random.IntN(3000))*time.Millisecond)
				}
				edits := 2 + random.IntN(5)
				for n := range edits {
					if n > 0 || i >= objects/2 {
						s.edit(w, testkit.Name(i), n)
					}
					if n == edits-1 && seed%2 == 0 {
						watchers.Go(func() { delays[i] = timeUntilRight(w, s, testkit.Name(i)) })
					}
					time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
				}
			}
			watchers.Wait()
			o.delays = append(o.delays, delays...)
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

// timeUntilRight gives up after a minute, which is far beyond timeBound.
func timeUntilRight(w *world, s style, name string) time.Duration {
	start := time.Now()
	for _, right := s.state(w, name); !right && time.Since(start) < time.Minute; _, right = s.state(w, name) {
		time.Sleep(500 * time.Millisecond)
	}
	return time.Since(start)
}

// laterThan returns by how much the latest object is later than in stock.
func (o outcome) laterThan(stock outcome) (most time.Duration) {
	for i, delay := range o.delays {
		most = max(most, delay-stock.delays[i])
	}
	return most
}

func TestAControllerThatIsRightOnClientGoStaysRight(t *testing.T) {
	for name, s := range map[string]style{
		"it skips a status that the cache agrees with": skipsAnEqualStatus,
		"it is driven by its own status":               drivenByItsStatus,
		"its primary kind is Pods":                     labelsPods,
		"it has a finalizer":                           hasAFinalizer,
		"it stamps the time":                           stampsTheTime,
		"it acts on a time in the status":              followsAHeartbeat,
		"it acts on a condition's message":             followsAMessage,
	} {
		t.Run(name, func(t *testing.T) {
			stock := play(t, stockLoop, s)
			assert.Zero(t, stock.wrong, "on client-go alone")

			for with, ours := range map[string]loop{
				"the defaults":                    ourLoop(newOurQueue, queue.Options{}),
				"client-go's queue, and a window": ourLoop(newStockQueue, queue.Options{Window: time.Minute}),
			} {
				got := play(t, ours, s)
				t.Logf("with %s: %d writes against %d on client-go alone, and at most %v later", with, got.writes, stock.writes, got.laterThan(stock))
				assert.Equal(t, stock.states, got.states, with)
				assert.LessOrEqual(t, got.laterThan(stock), timeBound, with)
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

// This shows that the comparison of times can tell: the end is right, but it comes late.
func TestASlowPaceMakesARightControllerLate(t *testing.T) {
	stock := play(t, stockLoop, followsAMessage)
	slow := play(t, ourLoop(newOurQueue, queue.Options{StatusPace: queue.Pace{Interval: 30 * time.Second}}), followsAMessage)
	assert.Equal(t, stock.states, slow.states)
	assert.Greater(t, slow.laterThan(stock), timeBound)
}

func TestObjectsThatChangedWhileTheControllerWasDownAreMendedAtOnce(t *testing.T) {
	for _, start := range []loop{stockLoop, ourLoop(newOurQueue, queue.Options{Window: 5 * time.Minute})} {
		synctest.Test(t, func(t *testing.T) {
			client := fake.NewSimpleClientset()
			server, w := fakeserver.Serve(t, client), &world{Interface: client, ctx: t.Context()}
			server.Lag("pods", time.Second)
			for i := range 40 {
				labelsPods.edit(w, testkit.Name(i), 0)
				// The kubelet has observed the Pod, which says nothing of our controller.
				w.patchPod(testkit.Name(i), `{"status":{"podIP":"192.0.2.1","observedGeneration":1}}`, "status")
				require.True(t, queue.Settled(w.pod(testkit.Name(i))))
			}
			start(t, client, labelsPods)
			time.Sleep(time.Second)
			for i := range 40 {
				assert.True(t, isLabelled(w.pod(testkit.Name(i))))
			}
		})
	}
}
