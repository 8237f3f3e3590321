// Package bench measures ctrlsync beside its peers, and prints the ratios. Run
// it with "make bench".
//
// The measurements are tests behind the build tag "bench", because virtual
// time needs a *testing.T. They fail if the work was not done, and never
// because of a figure.
package bench
