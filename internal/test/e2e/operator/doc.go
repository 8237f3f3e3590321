// Package operator tests crsync on a real API server, beside stock
// controller-runtime.
package operator
