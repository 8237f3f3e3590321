//go:build bench

package main

import (
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

// TestTheCostOfExplore prints what one run costs, and what it leaves behind. It is
// a test because virtual time needs a *testing.T, and never fails because of a figure.
func TestTheCostOfExplore(t *testing.T) {
	for name, elect := range map[string]bool{"one replica": false, "with leader election": true} {
		t.Run(name, func(t *testing.T) {
			s, runs := settings{window: 5 * time.Minute}, 0
			s.manager.LeaderElection = elect
			counted := scenario(s)
			counted.Check = func(*testing.T, *fakeserver.Server) { runs++ }
			fakeserver.Explore(t, counted) // This fills the caches of the process.

			runs = 0
			heap, goroutines, cpu := liveHeap(), runtime.NumGoroutine(), cpuTime()
			fakeserver.Explore(t, counted)
			cpu = cpuTime() - cpu
			t.Logf("each of %d runs took %v of CPU (target: 250ms), and left %.1f KiB and %.1f goroutines", runs,
				(cpu / time.Duration(runs)).Round(time.Millisecond), (liveHeap()-heap)/1024/float64(runs), float64(runtime.NumGoroutine()-goroutines)/float64(runs))
		})
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties each sync.Pool.
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
