// Package manual holds the controller that the documents adopt ctrlsync into,
// before and after, and checks that the documents quote real code.
package manual
