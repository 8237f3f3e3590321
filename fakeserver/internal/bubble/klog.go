package bubble

import (
	"flag"
	"io"
	"os"
	"sync"

	"k8s.io/klog/v2"
)

// muted holds the bubbles that called MuteKlog.
var muted sync.Map

// MuteKlog drops what the caller's bubble writes to standard error through klog,
// until stop is called. Other goroutines are heard as before, and so is a fatal
// message. It does nothing if klog has been given a logger or another output.
func MuteKlog() (stop func()) {
	divertKlog()
	id := currentID()
	muted.Store(id, true)
	return func() { muted.Delete(id) }
}

// divertKlog does not use klog.SetLogger, which would race with whoever logs.
var divertKlog = sync.OnceFunc(func() {
	var flags flag.FlagSet
	klog.InitFlags(&flags)
	if flags.Lookup("logtostderr").Value.String() != "true" || flags.Set("stderrthreshold", "FATAL") != nil {
		return
	}
	// A message goes to the output of its own severity, and to those of all lower ones.
	klog.SetOutput(io.Discard)
	klog.SetOutputBySeverity("INFO", stderrUnlessMuted{})
	klog.LogToStderr(false)
})

type stderrUnlessMuted struct{}

func (stderrUnlessMuted) Write(message []byte) (int, error) {
	if _, ok := muted.Load(currentID()); ok {
		return len(message), nil
	}
	return os.Stderr.Write(message)
}
