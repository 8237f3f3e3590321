package manifest

import (
	"bytes"
	"errors"
	"io"
	"strings"

	"go.yaml.in/yaml/v3"
)

// alias is a reference to an anchor, both as offsets.
type alias struct{ at, anchor int }

// sizedNode is a Node with the number of values in it and its depth, as they are
// once aliases are expanded. The limits on aliases are checked against these.
type sizedNode struct {
	node         *Node
	size, height int
}

type anchor struct {
	sizedNode
	at int
}

// yamlReader turns the parser's nodes into Nodes, which are a third the size.
type yamlReader struct {
	doc              *Document
	source           yamlSource
	firstLine        int32
	directives       directives
	anchors          map[*yaml.Node]anchor
	written, aliased int         // These count the values in the text, and those that aliases repeat.
	lastScalar       blockScalar // It describes the latest scalar outside a default.
}

func parseYAML(text []byte, line int32, directives directives) (*Document, error) {
	r := yamlReader{
		doc:        &Document{text: text, Templated: len(directives) > 0},
		source:     yamlSource{text: text},
		firstLine:  line,
		directives: directives,
		anchors:    map[*yaml.Node]anchor{},
	}
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return r.doc, nil
		} else if err != nil {
			return nil, &syntaxError{cause: err, text: text, firstLine: line}
		}
		root, err := r.read(document.Content[0], 1)
		if err != nil {
			return nil, err
		}
		r.doc.Roots = append(r.doc.Roots, root.node)
	}
}

func (r *yamlReader) line(y *yaml.Node) int32 { return r.firstLine + int32(y.Line) - 1 }

func (r *yamlReader) read(y *yaml.Node, depth int) (t sizedNode, err error) {
	r.written++
	switch y.Kind {
	case yaml.AliasNode:
		return r.alias(y, depth)
	case yaml.ScalarNode:
		t = sizedNode{node: r.scalar(y), size: 1 + len(y.Value)/64}
	case yaml.MappingNode:
		t, err = r.mapping(y, depth)
	case yaml.SequenceNode, yaml.DocumentNode:
		t, err = r.sequence(y, depth)
	}
	if y.Anchor != "" {
		r.anchors[y] = anchor{sizedNode: t, at: r.source.start(y)}
	}
	return t, err
}

func (r *yamlReader) alias(y *yaml.Node, depth int) (sizedNode, error) {
	target, complete := r.anchors[y.Alias]
	r.aliased += target.size
	switch {
	case !complete:
		return sizedNode{}, Errorf(r.line(y), "the alias *%s is inside its own anchor", y.Value)
	case r.aliased > min(aliasRatio*r.written, maxAliased):
		return sizedNode{}, Errorf(r.line(y), "runaway aliases: with *%s, they repeat %d values", y.Value, r.aliased)
	case depth+target.height-1 > maxDepth:
		return sizedNode{}, tooDeep(r.line(y))
	}
	r.doc.aliases = append(r.doc.aliases, alias{at: r.source.start(y), anchor: target.at})
	return target.sizedNode, nil
}

func (r *yamlReader) scalar(y *yaml.Node) *Node {
	node := &Node{Kind: String, Line: r.line(y), Text: r.text(y)}
	r.lastScalar = r.source.blockScalar(y)
	switch y.Tag {
	case "!!null":
		node.Kind, node.Text = Null, ""
	case "!!int", "!!float":
		node.Kind = Number
	}
	if y.Style == 0 || y.Tag == "!!bool" {
		// Kubernetes reads YAML 1.1, which has more booleans than this parser.
		switch y.Value {
		case "true", "True", "TRUE", "yes", "Yes", "YES", "y", "Y", "on", "On", "ON":
			node.Kind, node.Text = Bool, "true"
		case "false", "False", "FALSE", "no", "No", "NO", "n", "N", "off", "Off", "OFF":
			node.Kind, node.Text = Bool, "false"
		}
	}
	return node
}

func (r *yamlReader) text(y *yaml.Node) string {
	if len(r.directives) > 0 && strings.Contains(y.Value, maskPrefix) {
		return r.directives.restore(y.Value, r.source.start(y))
	}
	return y.Value
}

func (r *yamlReader) collection(y *yaml.Node, kind Kind, depth, length int) (sizedNode, error) {
	if depth > maxDepth {
		return sizedNode{}, tooDeep(r.line(y))
	}
	return sizedNode{node: &Node{Kind: kind, Line: r.line(y), Entries: make([]Entry, 0, length)}, size: 1, height: 1}, nil
}

func (t *sizedNode) include(child sizedNode) {
	t.size += child.size
	t.height = max(t.height, child.height+1)
}

func (r *yamlReader) sequence(y *yaml.Node, depth int) (sizedNode, error) {
	t, err := r.collection(y, List, depth, len(y.Content))
	if err != nil {
		return t, err
	}
	for _, item := range y.Content {
		child, err := r.read(item, depth+1)
		if err != nil {
			return t, err
		}
		t.include(child)
		t.node.Entries = append(t.node.Entries, Entry{Value: child.node})
	}
	return t, nil
}

func (r *yamlReader) mapping(y *yaml.Node, depth int) (sizedNode, error) {
	t, err := r.collection(y, Map, depth, len(y.Content)/2)
	if err != nil {
		return t, err
	}
	for i := 0; i < len(y.Content); i += 2 {
		scalarBefore := r.lastScalar
		key, err := r.key(y.Content[i], depth+1)
		if err != nil {
			return t, err
		}
		child, err := r.read(y.Content[i+1], depth+1)
		if err != nil {
			return t, err
		}
		t.include(child)
		if y.Content[i].Tag == "!!merge" {
			if err := merge(t.node, child.node); err != nil {
				return t, err
			}
			continue
		}
		entry := Entry{Key: key, Value: child.node}
		if key == DefaultKey {
			entry.Site = r.siteOf(y, i, child.node)
			entry.Site.scalarBefore, r.lastScalar = scalarBefore, scalarBefore
		}
		t.node.Entries = append(t.node.Entries, entry)
	}
	t.node.Entries = dropOverridden(t.node.Entries)
	return t, nil
}

func (r *yamlReader) key(y *yaml.Node, depth int) (string, error) {
	if y.Kind == yaml.ScalarNode && y.Anchor == "" {
		return r.text(y), nil
	}
	key, err := r.read(y, depth)
	if err != nil {
		return "", err
	}
	if key.node.Is(Map) || key.node.Is(List) {
		return "", Errorf(r.line(y), "a key must be a string, not %s", key.node.Kind)
	}
	return key.node.Text, nil
}

// merge applies a "<<" key. As in kubectl, it overrides the keys before it,
// and the first of several maps wins.
func merge(into, from *Node) error {
	sources := []Entry{{Value: from}}
	if from.Is(List) {
		sources = from.Entries
	}
	for i := len(sources) - 1; i >= 0; i-- {
		source := sources[i].Value
		if !source.Is(Map) {
			return Errorf(source.Line, "<< needs a map, not %s", source.Kind)
		}
		into.Entries = append(into.Entries, source.Entries...)
	}
	return nil
}

// siteOf locates the entry whose key is mapping.Content[i].
func (r *yamlReader) siteOf(mapping *yaml.Node, i int, value *Node) *Site {
	text := r.source.text
	site := &Site{
		span:     span{r.source.start(mapping.Content[i]), r.source.end(mapping.Content[i+1])},
		inBraces: mapping.Style&yaml.FlowStyle != 0,
		isFirst:  i == 0,
		isOnly:   len(mapping.Content) == 2,
	}
	var before byte // In braces, this sign should come before the key.
	switch {
	case !site.inBraces:
	case site.isFirst:
		site.previousEnd, before = r.source.content(mapping)+1, '{'
	default:
		site.previousEnd, before = r.source.end(mapping.Content[i-1]), ','
	}
	switch {
	case r.directives.mayAffect(text, site, value):
		site.keepReason = helmKeepReason
	case !r.source.isSimpleKey(mapping.Content[i]), !site.inBraces && !startsLine(text, site.start), site.inBraces && !site.isDirectlyAfter(text, before):
		site.keepReason = `it is not written as "default: value"`
	}
	return site
}
