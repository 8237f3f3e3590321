// Package compat tests ctrlsync with other projects' queues and generated
// code. It needs no API server.
package compat
