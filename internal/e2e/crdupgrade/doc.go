// Package crdupgrade tests schemadefaults and templatehash against a real API
// server and the real controller-gen. It holds only tests.
//
// CTRLSYNC_CRDS must name the folder of real CRDs.
package crdupgrade
