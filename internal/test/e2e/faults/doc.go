// Package faults tests that a controller built from the four run-time packages
// converges through outages, lost watches, API errors, lost permissions, panics
// and a change of leader.
package faults
