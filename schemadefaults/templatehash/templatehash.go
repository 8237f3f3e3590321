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
// It is an error if it is nil, or holds a cycle, a function, a channel or a number
// that JSON lacks.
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
