package manifest

import (
	"encoding/json"
	"fmt"
	"hash/maphash"
	"math"
	"strconv"
	"strings"
)

// Kind is the JSON type of a [Node].
type Kind uint8

// The kinds of node.
const (
	Null Kind = iota
	Bool
	Number
	String
	List
	Map
)

func (k Kind) String() string {
	return [...]string{"null", "a boolean", "a number", "a string", "a list", "a map"}[k]
}

// Node is a value as the API server would receive it: aliases and merge keys
// are resolved, and of two equal keys only the later is left. The methods
// treat a nil Node as null.
type Node struct {
	Kind    Kind
	Line    int32
	Text    string  // Only a scalar has text.
	Entries []Entry // Those of a map or a list are in the order of the text.
}

// Entry is a key and its value, or an item of a list.
type Entry struct {
	Key   string
	Value *Node
	Site  *Site // It is set only for DefaultKey.
}

// DefaultKey is the only key that can be removed. Locating every key in the
// text would cost time and memory for nothing.
const DefaultKey = "default"

// Is reports whether n has the given kind.
func (n *Node) Is(kind Kind) bool {
	if n == nil {
		return kind == Null
	}
	return n.Kind == kind
}

// Entry returns the entry of a map for key, or nil.
func (n *Node) Entry(key string) *Entry {
	if !n.Is(Map) {
		return nil
	}
	for i := range n.Entries {
		if n.Entries[i].Key == key {
			return &n.Entries[i]
		}
	}
	return nil
}

// Get follows keys through nested maps. It returns nil if one is missing.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		entry := n.Entry(key)
		if entry == nil {
			return nil
		}
		n = entry.Value
	}
	return n
}

// Scalar returns the text of a scalar, and "" for anything else.
func (n *Node) Scalar() string {
	if n == nil {
		return ""
	}
	return n.Text
}

// Children returns the entries of n if it has the given kind.
func (n *Node) Children(kind Kind) []Entry {
	if n == nil || n.Kind != kind {
		return nil
	}
	return n.Entries
}

// Value returns n in the Go types of an unstructured object.
func (n *Node) Value() any {
	switch n.Kind {
	case Null:
		return nil
	case Bool:
		return n.Text == "true"
	case Number:
		return number(n.Text)
	case List:
		items := make([]any, len(n.Entries))
		for i, item := range n.Entries {
			items[i] = item.Value.Value()
		}
		return items
	case Map:
		fields := make(map[string]any, len(n.Entries))
		for _, field := range n.Entries {
			fields[field.Key] = field.Value.Value()
		}
		return fields
	case String:
	}
	return n.Text
}

// Format returns a result of [Node.Value] as JSON on one line.
func Format(value any) string {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Sprint(value)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// number returns the text itself for what JSON cannot hold, such as .inf.
func number(text string) any {
	digits := strings.ReplaceAll(text, "_", "")
	if i, err := strconv.ParseInt(digits, 0, 64); err == nil {
		return i
	}
	f, err := strconv.ParseFloat(digits, 64)
	switch {
	case err != nil || math.IsInf(f, 0) || math.IsNaN(f):
		return text
	case f == math.Trunc(f) && math.Abs(f) < 1<<53:
		return int64(f)
	}
	return f
}

// dropOverridden drops each entry whose key comes again later. A default that
// overrides another must stay, because its removal would put the other in force.
func dropOverridden(entries []Entry) []Entry {
	if !mayHaveEqualKeys(entries) {
		return entries
	}
	last := make(map[string]int, len(entries))
	for i, entry := range entries {
		last[entry.Key] = i
	}
	kept := make([]Entry, 0, len(last))
	for i, entry := range entries {
		switch winner := entries[last[entry.Key]]; {
		case last[entry.Key] == i:
			kept = append(kept, entry)
		case winner.Site != entry.Site:
			winner.Site.keepReason = "it overrides another default for the same field"
		}
	}
	return kept
}

// mayHaveEqualKeys compares the keys of a small map in pairs. Most maps of a schema
// are small, and that is cheaper than the index which dropOverridden builds.
func mayHaveEqualKeys(entries []Entry) bool {
	if len(entries) > 48 {
		return true
	}
	for i := range entries {
		for j := range i {
			if entries[i].Key == entries[j].Key {
				return true
			}
		}
	}
	return false
}

// digest hashes roots as they would be without the removed entries.
func digest(seed maphash.Seed, roots []*Node, removed map[*Site]bool) uint64 {
	type atom struct {
		kind      Kind
		key, text string
	}
	var hash maphash.Hash
	hash.SetSeed(seed)
	var write func(key string, n *Node)
	write = func(key string, n *Node) {
		_ = hash.WriteByte('(') // Writing to a hash never fails.
		maphash.WriteComparable(&hash, atom{n.Kind, key, n.Text})
		for _, entry := range n.Entries {
			if entry.Site == nil || !removed[entry.Site] {
				write(entry.Key, entry.Value)
			}
		}
		_ = hash.WriteByte(')')
	}
	for _, root := range roots {
		write("", root)
	}
	return hash.Sum64()
}
