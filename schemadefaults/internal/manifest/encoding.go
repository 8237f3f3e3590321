package manifest

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode/utf16"
)

const bom = "\ufeff"

func skipBOM(text []byte, at int) int {
	if bytes.HasPrefix(text[at:], []byte(bom)) {
		return at + len(bom)
	}
	return at
}

// PlainUTF8 returns a manifest as UTF-8 with no byte order mark, which is how
// it can follow another in one stream.
func PlainUTF8(src []byte) ([]byte, error) {
	text, _, err := decode(src)
	return text[skipBOM(text, 0):], err
}

// decode returns src as UTF-8, and the way back. UTF-16 is what a redirection
// in Windows PowerShell writes, and kubectl reads it.
func decode(src []byte) (text []byte, encode func([]byte) []byte, err error) {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(src, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(src, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return src, func(text []byte) []byte { return text }, nil
	}
	units := make([]uint16, len(src)/2)
	for i := range units {
		units[i] = order.Uint16(src[2*i:])
	}
	text = []byte(string(utf16.Decode(units)))
	encode = func(text []byte) []byte {
		units := utf16.Encode(bytes.Runes(text))
		out := make([]byte, 2*len(units))
		for i, unit := range units {
			order.PutUint16(out[2*i:], unit)
		}
		return out
	}
	if !bytes.Equal(encode(text), src) {
		return nil, nil, errors.New("starts as UTF-16 but is not valid UTF-16")
	}
	return text, encode, nil
}
