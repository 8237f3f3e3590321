package needs

import "strings"

// stringToken stands for any string literal, whose text never matters.
const stringToken = `""`

// tokenize splits a CEL expression into words, strings and single signs. A name
// in backticks is one token, with them. It fails on an unclosed quote.
func tokenize(expression string) (tokens []string, ok bool) {
	raw := false // It is set if the string that comes next has the prefix r.
	for rest := expression; rest != ""; {
		length, token := 1, rest[:1]
		switch c := rest[0]; {
		case strings.IndexByte(" \t\r\n\f", c) >= 0:
			token = ""
		case strings.HasPrefix(rest, "//"):
			comment, _, _ := strings.Cut(rest, "\n")
			length, token = len(comment), ""
		case c == '"' || c == '\'' || c == '`':
			if length = quotedLength(rest, raw); length < 0 {
				return nil, false
			}
			if token, raw = stringToken, false; c == '`' {
				token = rest[:length]
			}
		case isWordByte(c):
			for length < len(rest) && isWordByte(rest[length]) {
				length++
			}
			token = rest[:length]
			if length < len(rest) && (rest[length] == '"' || rest[length] == '\'') {
				prefix := strings.ToLower(token)
				raw = prefix == "r" || prefix == "br" || prefix == "rb"
			}
		}
		if rest = rest[length:]; token != "" {
			tokens = append(tokens, token)
		}
	}
	return tokens, true
}

func isWordByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// quotedLength returns the length of the literal that text starts with, or -1.
func quotedLength(text string, raw bool) int {
	quote := text[:1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(text, triple) {
		quote = triple
	}
	for at := len(quote); at < len(text); at++ {
		if strings.HasPrefix(text[at:], quote) {
			return at + len(quote)
		}
		if text[at] == '\\' && !raw {
			at++
		}
	}
	return -1
}

// fieldName undoes the escapes by which Kubernetes makes a property's name a CEL
// identifier.
func fieldName(token string) string {
	if strings.HasPrefix(token, "`") {
		return strings.Trim(token, "`")
	}
	if !strings.Contains(token, "__") {
		return token
	}
	name := strings.NewReplacer("__underscores__", "__", "__dot__", ".", "__dash__", "-", "__slash__", "/").Replace(token)
	if name == token {
		return strings.Trim(token, "_") // This is a reserved word, as in __namespace__.
	}
	return name
}
