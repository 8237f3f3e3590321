package needs

import (
	"slices"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
)

// maxNesting is beyond what the API server compiles.
const maxNesting = 250

// celUses is what one CEL expression does with the fields of a schema.
type celUses struct {
	// read holds each field that the expression selects.
	read []*crd.Schema

	// whole holds the values on whose entire content the result may depend.
	whole []*crd.Schema

	// untraced holds the names that are selected from a value of unknown origin, as
	// "port" is in "(a ? self.x : self.y).port". That value is part of one in whole.
	untraced []string

	// malformed is set if the scan gave up, and so the lists are incomplete.
	malformed bool
}

// scanCEL finds the uses in expression, in which "self" has the given schema.
//
// It follows each chain of selections that starts at a variable. A chain ends in
// a use of the whole value, unless it ends in one of the few forms known to look
// no deeper. So a function that the scanner has never seen errs towards keeping.
func scanCEL(expression string, self *crd.Schema) celUses {
	tokens, ok := tokenize(expression)
	s := celScanner{tokens: tokens, variables: []variable{{"self", self}, {"oldSelf", self}}}
	s.malformed = !ok
	s.scanUntil("")
	return s.celUses
}

type variable struct {
	name   string
	schema *crd.Schema // It is nil for a key or an index.
}

type celScanner struct {
	celUses
	tokens    []string
	at        int
	nesting   int
	variables []variable // The innermost is last.
}

// token returns the token at an offset from the current one, or "".
func (s *celScanner) token(offset int) string {
	if at := s.at + offset; 0 <= at && at < len(s.tokens) {
		return s.tokens[at]
	}
	return ""
}

// scanUntil scans up to and including closer, which is "" for the end.
func (s *celScanner) scanUntil(closer string) {
	s.nesting++
	defer func() { s.nesting-- }()
	for s.malformed = s.malformed || s.nesting > maxNesting; !s.malformed; {
		token := s.token(0)
		s.at++
		switch token {
		case closer:
			return
		case "(":
			s.scanUntil(")")
		case "[":
			s.scanUntil("]")
		case "{":
			s.scanUntil("}")
		case ")", "]", "}", "":
			s.malformed = true
		default:
			if !s.isSelection(-1) {
				s.followChain(token)
			} else if s.token(0) != "(" {
				s.untraced = append(s.untraced, token, fieldName(token))
			}
		}
	}
}

// isSelection reports whether the word at offset is selected from a value. In
// ".self" it is not: a leading dot only names the outermost scope.
func (s *celScanner) isSelection(offset int) bool {
	if s.token(offset-1) == "?" {
		offset--
	}
	operand := s.token(offset - 2)
	return s.token(offset-1) == "." && operand != "" && operand != "in" &&
		(isWordByte(operand[0]) || slices.Contains([]string{")", "]", "}", stringToken}, operand))
}

// followChain follows what is selected from name, the token just read.
func (s *celScanner) followChain(name string) {
	var value *crd.Schema
	for _, v := range s.variables {
		if v.name == name {
			value = v.schema
		}
	}
	// has(x) and size(x) look no deeper than x. selection handles x.size().
	shallowCall := s.token(-2) == "(" && (s.token(-3) == "has" || s.token(-3) == "size")
	afterIn := s.token(-2) == "in"
	for value != nil && !s.malformed {
		s.read = append(s.read, value)
		switch s.token(0) {
		case ".":
			value = s.selection(value)
		case "[":
			s.at++
			s.scanUntil("]")
			value = s.element(value)
		default:
			keysOnly := afterIn && value.Child(crd.Values()) != nil
			if !keysOnly && (!shallowCall || s.token(0) != ")") {
				s.whole = append(s.whole, value)
			}
			return
		}
	}
}

// element returns the schema of the items or values of a collection.
func (s *celScanner) element(collection *crd.Schema) *crd.Schema {
	for _, step := range []crd.Step{crd.Items(), crd.Values()} {
		if element := collection.Child(step); element != nil {
			return element
		}
	}
	s.whole = append(s.whole, collection)
	return nil
}

// selection reads ".name" or ".name(...)". It returns the schema of the result,
// or nil if that holds nothing of value's which is not yet accounted for.
func (s *celScanner) selection(value *crd.Schema) *crd.Schema {
	if s.at++; s.token(0) == "?" {
		s.at++
	}
	name := s.token(0)
	if s.at++; name == "" || !isWordByte(name[0]) && name[0] != '`' {
		s.malformed = true
		return nil
	}
	if s.token(0) != "(" {
		if field := value.Child(crd.Field(name)); field != nil {
			return field
		}
		member := value.Member(fieldName(name))
		if member == nil {
			s.skipFields()
		}
		return member
	}
	s.at++
	outer := len(s.variables)
	var result *crd.Schema
	switch name {
	case "size", "hasValue":
	case "value", "orValue":
		result = value
	case "filter":
		s.bindVariables(value)
		result = value
	case "all", "exists", "exists_one", "existsOne", "map", "transformList", "transformMap", "transformMapEntry":
		s.bindVariables(value)
	default:
		s.whole = append(s.whole, value)
	}
	s.scanUntil(")")
	s.variables = s.variables[:outer]
	return result
}

// skipFields reads what is selected from a field that has no schema, as ".name" is
// in self.metadata.name. No default lies there, so such a name must not be taken for
// untraced: that would keep the default of every field with the same name.
func (s *celScanner) skipFields() {
	for s.token(0) == "." {
		name := 1
		if s.token(name) == "?" {
			name++
		}
		if s.token(name) == "" || !isWordByte(s.token(name)[0]) || s.token(name+1) == "(" {
			return
		}
		s.at += name + 1
	}
}

// bindVariables reads the one or two variables of a macro that ranges over collection.
func (s *celScanner) bindVariables(collection *crd.Schema) {
	if s.token(1) != "," {
		s.malformed = true
		return
	}
	element := s.element(collection)
	// In map(x, filter, transform) the second argument is no variable.
	hasTwo := s.token(3) == "," && s.token(-2) != "map"
	if hasTwo {
		s.variables = append(s.variables, variable{name: s.token(0)})
		s.at += 2
	} else if collection.Child(crd.Values()) != nil {
		element = nil // A single variable ranges over a map's keys.
	}
	s.variables = append(s.variables, variable{s.token(0), element})
	s.at += 2
}
