// Package exploretest checks fakeserver.Explore on a controller-runtime
// operator, stock and with crsync, into which the tests put one bug at a time.
package exploretest
