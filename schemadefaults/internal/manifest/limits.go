package manifest

import "bytes"

// MaxSize is the length of the longest manifest that is read.
const MaxSize = 64 << 20

const maxDepth = 1000

// maxValues bounds the memory and time that a manifest can take. The YAML parser
// needs some hundred bytes for each value, even one that is written in two. The
// largest real CRDs have about a hundredth of this number.
const maxValues = 2_000_000

// Aliases may add aliasRatio times the nodes that are written out, up to
// maxAliased. Sharing a pod template between a few dozen fields is far inside.
const (
	aliasRatio = 200
	maxAliased = 1_000_000
)

func tooDeep(line int32) error {
	return Errorf(line, "nested more than %d levels deep", maxDepth)
}

func tooManyValues(line int32) error {
	return Errorf(line, "more than the limit of %d values; split the file", maxValues)
}

// checkValueCount returns an error if text may hold more than maxValues.
//
// The YAML parser builds a whole document before it returns anything, so counting
// its nodes would come too late. This counts the signs that can introduce a value
// or a comment instead. It also counts those inside strings, which are few.
func checkValueCount(text []byte) error {
	count := 0
	for at, c := range text {
		switch c {
		case ',', '[', '{', '#', ':', '?': // In brackets, the last two need no space after them.
			count++
		case '-':
			if spaceWidth(text, at+1) > 0 {
				count++
			}
		}
		if count > maxValues {
			return tooManyValues(1 + int32(bytes.Count(text[:at], []byte{'\n'})))
		}
	}
	return nil
}
