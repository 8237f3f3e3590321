package bubble

import (
	"context"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

const utilruntimePrefix = "k8s.io/apimachinery/pkg/util/runtime."

// The handlers are variables with no lock, so they can be changed only before
// any test runs.
func init() {
	utilruntime.ErrorHandlers = slices.DeleteFunc(utilruntime.ErrorHandlers, isThrottle)
	utilruntime.PanicHandlers = slices.Insert(utilruntime.PanicHandlers, 0, handlePanic)
}

// isThrottle finds the handler that spaces errors by a millisecond. It measures
// from a reading of the real clock, so in a bubble it sleeps for decades.
func isThrottle(handler utilruntime.ErrorHandler) bool {
	name := runtime.FuncForPC(reflect.ValueOf(handler).Pointer()).Name()
	return strings.HasPrefix(name, utilruntimePrefix) && strings.Contains(strings.ToLower(name), "backoff")
}

// panicWatchers has a func(string) for each bubble that called OnPanic. The
// context of a panic cannot say whose it is, since a manager makes its own.
var panicWatchers sync.Map

// OnPanic calls report for each panic of the caller's bubble that reaches
// apimachinery's handlers, until stop is called. Where HandleCrash would end the
// test binary, only the goroutine ends.
func OnPanic(report func(description string)) (stop func()) {
	id := currentID()
	panicWatchers.Store(id, report)
	return func() { panicWatchers.Delete(id) }
}

func handlePanic(_ context.Context, value any) {
	report, ok := panicWatchers.Load(currentID())
	if !ok {
		return
	}
	report.(func(string))(DescribePanic(value))
	if slices.ContainsFunc(callers(), func(f runtime.Frame) bool { return f.Function == utilruntimePrefix+"handleCrash" }) {
		runtime.Goexit()
	}
}

// DescribePanic returns value and the calls that led to it, one on each line.
// It must be called from the deferred function that recovered value.
func DescribePanic(value any) string {
	const mostCalls = 3
	frames := callers()
	frames = frames[slices.IndexFunc(frames, func(f runtime.Frame) bool { return f.Function == "runtime.gopanic" })+1:]
	frames = slices.DeleteFunc(frames, func(f runtime.Frame) bool { return strings.HasPrefix(f.Function, "runtime.") })
	lines := []string{fmt.Sprint(value)}
	for _, f := range frames[:min(len(frames), mostCalls)] {
		lines = append(lines, fmt.Sprintf("  in %s, %s:%d", f.Function[strings.LastIndex(f.Function, "/")+1:], f.File, f.Line))
	}
	return strings.Join(lines, "\n")
}

func callers() (all []runtime.Frame) {
	counters := make([]uintptr, 64)
	frames := runtime.CallersFrames(counters[:runtime.Callers(1, counters)])
	for more := true; more; {
		var f runtime.Frame
		f, more = frames.Next()
		all = append(all, f)
	}
	return all
}
