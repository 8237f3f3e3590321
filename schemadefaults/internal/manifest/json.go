package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strings"
)

// checkJSON returns an error unless text is a stream of JSON values.
func checkJSON(text []byte, line int32) error {
	if json.Valid(text) {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	for {
		start := decoder.InputOffset()
		err := decoder.Decode(new(json.RawMessage))
		if err == nil {
			continue
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		// Only Unmarshal gives an offset that counts every byte.
		at := len(text)
		var syntax *json.SyntaxError
		if errors.As(json.Unmarshal(text[start:], new(json.RawMessage)), &syntax) {
			at, err = int(start+syntax.Offset), syntax
		}
		line += int32(bytes.Count(text[:at-1], []byte{'\n'}))
		if strings.Contains(err.Error(), "exceeded max depth") {
			return tooDeep(line)
		}
		return Errorf(line, "invalid JSON: %v", err)
	}
}

// jsonReader walks text that has passed checkJSON. A YAML parser will not do:
// it refuses surrogate pairs, long keys and several values in a row.
type jsonReader struct {
	text []byte
	at   int
	line int32
}

func parseJSON(text []byte, line int32) (*Document, error) {
	doc := &Document{text: text}
	r := jsonReader{text: text, line: line}
	for r.skipToToken(); r.at < len(text); r.skipToToken() {
		// No sign separates the values of a stream, so checkValueCount misses them.
		if len(doc.Roots) == maxValues {
			return nil, tooManyValues(r.line)
		}
		root, err := r.value(1)
		if err != nil {
			return nil, err
		}
		doc.Roots = append(doc.Roots, root)
	}
	return doc, nil
}

func (r *jsonReader) skipToToken() {
	for ; r.at < len(r.text); r.at++ {
		switch r.text[r.at] {
		case '\n':
			r.line++
		case ' ', '\t', '\r', ',', ':':
		default:
			return
		}
	}
}

func (r *jsonReader) value(depth int) (*Node, error) {
	node := &Node{Line: r.line}
	var err error
	switch r.text[r.at] {
	case '{':
		node.Kind = Map
		err = r.entries(node, depth)
		node.Entries = dropOverridden(node.Entries)
	case '[':
		node.Kind = List
		err = r.entries(node, depth)
	case '"':
		node.Kind = String
		node.Text, err = r.string()
	case 'n':
		r.at += len("null")
	case 't':
		node.Kind, node.Text = Bool, "true"
		r.at += len(node.Text)
	case 'f':
		node.Kind, node.Text = Bool, "false"
		r.at += len(node.Text)
	default:
		end := len(r.text) - len(bytes.TrimLeft(r.text[r.at:], "+-.0123456789Ee"))
		node.Kind, node.Text = Number, string(r.text[r.at:end])
		r.at = end
	}
	return node, err
}

func (r *jsonReader) entries(node *Node, depth int) (err error) {
	if depth > maxDepth {
		return tooDeep(r.line)
	}
	r.at++
	for {
		previousEnd := r.at
		r.skipToToken()
		if c := r.text[r.at]; c == '}' || c == ']' {
			r.at++
			return nil
		}
		var entry Entry
		start := r.at
		if node.Kind == Map {
			if entry.Key, err = r.string(); err != nil {
				return err
			}
			r.skipToToken()
		}
		if entry.Value, err = r.value(depth + 1); err != nil {
			return err
		}
		if entry.Key == DefaultKey {
			entry.Site = &Site{span: span{start, r.at}, inBraces: true, isFirst: len(node.Entries) == 0, previousEnd: previousEnd}
		}
		node.Entries = append(node.Entries, entry)
	}
}

func (r *jsonReader) string() (string, error) {
	quoted := r.text[r.at:quotedEnd(r.text, r.at)]
	r.at += len(quoted)
	if bytes.IndexByte(quoted, '\\') < 0 {
		return string(quoted[1 : len(quoted)-1]), nil
	}
	var s string
	err := json.Unmarshal(quoted, &s)
	return s, err
}
