// Package serverparity sends the same requests to fakeserver.New and to a real
// kube-apiserver, and compares the answers field by field.
package serverparity
