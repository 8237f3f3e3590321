package manifest

import (
	"bytes"
	"errors"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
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

// decode returns src as UTF-8, and the encoding in which to write it back. UTF-16
// is what a redirection in Windows PowerShell writes, and kubectl reads it.
func decode(src []byte) ([]byte, encoding.Encoding, error) {
	var utf16 encoding.Encoding
	switch {
	case bytes.HasPrefix(src, []byte{0xff, 0xfe}):
		utf16 = unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM)
	case bytes.HasPrefix(src, []byte{0xfe, 0xff}):
		utf16 = unicode.UTF16(unicode.BigEndian, unicode.ExpectBOM)
	default:
		return src, encoding.Nop, nil
	}
	text, err := utf16.NewDecoder().Bytes(src)
	if err != nil {
		return nil, nil, err
	}
	// The decoder replaces what it cannot read, which would change the file.
	if back, err := utf16.NewEncoder().Bytes(text); err != nil || !bytes.Equal(back, src) {
		return nil, nil, errors.New("starts as UTF-16 but is not valid UTF-16")
	}
	return text, utf16, nil
}
