// Package e2e tests ctrlsync against a real kube-apiserver and etcd, and beside
// controller-runtime. It is a module of its own, so that users of the library
// inherit none of its dependencies.
package e2e
