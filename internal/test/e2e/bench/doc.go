// Package bench measures ctrlsync beside its peers, and prints the figures of
// docs/performance.md. Run it with "make bench".
//
// The measurements are tests, because virtual time needs a *testing.T. The counts that
// have a target run with the other tests of this module, and fail if they miss it. The
// rest are behind the build tag "bench", and none of them fails because of a time.
package bench
