// Package stockparity tests the first principle: a controller that is right on
// plain client-go stays right with ctrlsync's defaults. Small controllers in
// different styles run on both, through the same edits and with lagging watches.
package stockparity
