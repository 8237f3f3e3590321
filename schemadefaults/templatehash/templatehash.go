// Package templatehash gives a pod template, or any other value, a hash that
// survives upgrades of the operator and of k8s.io/api.
//
// Store the result of [Of] on what you make from the template, in a label or a
// name. Later, ask [Matches] whether that was made from the current template.
//
// The hash depends on what the template says, not on the Go types that hold it.
// Fields count by their JSON names, and a field that is zero and not a pointer
// counts as absent. So new fields, reordered fields, nil against empty, and
// 1000m against 1 change nothing. Map entries, list items and pointers that are
// not nil always count. In untyped data, everything counts but the order of
// keys and the keys whose value is null.
//
// The hash of a given template will never change. docs/templatehash.md in the
// repository specifies the format.
package templatehash

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

const (
	v1Prefix = "v1-"
	v1Digits = 16
)

// Of returns the hash of template, such as "v1-0f3a5c7e9b2d4f61". It is valid as
// a label value, and as a name or part of one.
//
// template may be a value or a pointer, typed or unstructured. It is only read.
// It is an error if it is nil, or holds something that JSON cannot.
func Of(template any) (string, error) {
	return hashV1(template)
}

// Matches reports whether hash is the hash of template. Unlike comparing with
// the result of [Of], it stays right if a later release adds a format, because
// it uses the one that made hash.
//
// It is an error if hash is not in a format that this release knows. That
// includes the empty string, and hashes from other libraries.
func Matches(hash string, template any) (bool, error) {
	digits, isV1 := strings.CutPrefix(hash, v1Prefix)
	if !isV1 || len(digits) != v1Digits || strings.Trim(digits, "0123456789abcdef") != "" {
		return false, fmt.Errorf("templatehash: match %q: unknown format; this release knows %q and %d hex digits", hash, v1Prefix, v1Digits)
	}
	current, err := hashV1(template)
	return current == hash, err
}

func hashV1(template any) (string, error) {
	text, err := canonicalV1(template)
	if err != nil {
		return "", fmt.Errorf("templatehash: hash %T: %w", template, err)
	}
	sum := sha256.Sum256([]byte(text))
	return v1Prefix + hex.EncodeToString(sum[:v1Digits/2]), nil
}
