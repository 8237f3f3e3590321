package crsync

import "github.com/go-logr/logr"

// errorFilter is a sink that drops some error lines. It is how an error can count
// in controller-runtime's metrics without being logged: the controller does both
// for every error that it is given.
//
// The methods that it gets by embedding add no frame to the stack, so a line's
// caller stays right.
type errorFilter struct {
	logr.LogSink
	drops func(error) bool
}

func withoutErrors(logger logr.Logger, drops func(error) bool) logr.Logger {
	if logger.GetSink() == nil {
		return logger
	}
	return logger.WithSink(errorFilter{logger.GetSink(), drops})
}

// unfiltered undoes withoutErrors, so that a reconciler gets the very sink that it
// would have had, with whatever optional interfaces that implements.
func unfiltered(logger logr.Logger) logr.Logger {
	if filter, ok := logger.GetSink().(errorFilter); ok {
		return logger.WithSink(filter.LogSink)
	}
	return logger
}

func (f errorFilter) Error(err error, message string, keysAndValues ...any) {
	if !f.drops(err) {
		f.deeper(1).Error(err, message, keysAndValues...)
	}
}

func (f errorFilter) WithValues(keysAndValues ...any) logr.LogSink {
	return errorFilter{f.LogSink.WithValues(keysAndValues...), f.drops}
}

func (f errorFilter) WithName(name string) logr.LogSink {
	return errorFilter{f.LogSink.WithName(name), f.drops}
}

func (f errorFilter) WithCallDepth(depth int) logr.LogSink {
	return errorFilter{f.deeper(depth), f.drops}
}

func (f errorFilter) deeper(frames int) logr.LogSink {
	if sink, ok := f.LogSink.(logr.CallDepthLogSink); ok {
		return sink.WithCallDepth(frames)
	}
	return f.LogSink
}
