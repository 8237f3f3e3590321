package bench_test

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var report = tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)

func TestMain(m *testing.M) {
	testkit.AllowVirtualTime()
	// Both sides get the same working logger, at the default verbosity.
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(io.Discard)))
	klog.SetLoggerWithOptions(logger, klog.ContextualLogger(true))
	ctrl.SetLogger(logger)
	fmt.Fprintf(report, "\n%s %s/%s, %d CPUs\n\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	fmt.Fprintln(report, "MEASURE\tCTRLSYNC\tPEER\t\tPEER/CTRLSYNC\tTARGET")
	m.Run()
	report.Flush()
}

// row compares ours with one peer, where less is better.
type row struct {
	measure, unit string
	ours          float64
	peer          string
	theirs        float64
	wantRatio     float64 // the least ratio that meets the target
	wantAtMost    float64 // or the most that ours may be
}

func (r row) print() {
	var comparison, target string
	if r.peer != "" {
		comparison = fmt.Sprintf("%s\t%s\t%s", r.peer, figure(r.theirs, r.unit), figure(r.theirs/r.ours, "x"))
	}
	verdict := map[bool]string{true: "met", false: "MISSED"}
	switch {
	case r.wantRatio > 0:
		target = fmt.Sprintf("%gx: %s", r.wantRatio, verdict[r.theirs/r.ours >= r.wantRatio])
	case r.wantAtMost > 0:
		target = fmt.Sprintf("at most %g: %s", r.wantAtMost, verdict[r.ours <= r.wantAtMost])
	}
	fmt.Fprintf(report, "%s\t%s\t%s\t%s\n", r.measure, figure(r.ours, r.unit), cmp.Or(comparison, "\t\t"), target)
}

// enforce prints r, and fails the test if r is over its wantAtMost. It is for figures
// that do not depend on the machine's speed.
func (r row) enforce(t *testing.T) {
	t.Helper()
	r.print()
	assert.LessOrEqual(t, r.ours, r.wantAtMost, r.measure)
}

func figure(value float64, unit string) string {
	if value >= 1000 {
		return fmt.Sprintf("%.0f%s", value, unit)
	}
	return fmt.Sprintf("%.3g%s", value, unit)
}

// medians runs the sides in turn, so that a change in the machine's load
// falls on all of them, and returns the median of each.
func medians(runs int, sides ...func() float64) []float64 {
	samples := make([][]float64, len(sides))
	for range runs {
		for i, side := range sides {
			samples[i] = append(samples[i], side())
		}
	}
	var result []float64
	for _, s := range samples {
		result = append(result, median(s))
	}
	return result
}

func median(samples []float64) float64 { return slices.Sorted(slices.Values(samples))[len(samples)/2] }

// cpuPer returns the nanoseconds of CPU that the whole process spends on each
// of n items during work, with its goroutines and garbage collection.
func cpuPer(n int, work func()) float64 {
	used := func() int64 {
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return usage.Utime.Nano() + usage.Stime.Nano()
	}
	runtime.GC()
	before := used()
	work()
	return float64(used()-before) / float64(n)
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

func check(err error) {
	if err != nil {
		panic(err)
	}
}
