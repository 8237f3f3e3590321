// Package crdupgrade tests schemadefaults and templatehash against a real API
// server and the real controller-gen. It holds only tests.
//
// The test on real CRDs is skipped unless CTRLSYNC_CRDS names their folder.
package crdupgrade
