package endstate

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Rule accepts any difference in a resource, or at and below one of its paths.
type Rule struct {
	Resource string // a plural, with or without its group
	keys     string // each key of the path, followed by a dot
}

var (
	indexPattern = regexp.MustCompile(`\[\d+\]`)
	// A path may be typed with dots alone, or as in kubectl's JSONPath.
	punctuation = strings.NewReplacer("[*]", "", "[]", "", "[", ".", "]", "", `"`, "", "'", "", `\`, "")
)

// ParseRule parses "RESOURCE" or "RESOURCE:PATH".
func ParseRule(entry string) (Rule, error) {
	resource, path, hasPath := strings.Cut(entry, ":")
	rule := Rule{Resource: strings.TrimSpace(resource)}
	keys := strings.Trim(punctuation.Replace(path), ". ")
	switch {
	case rule.Resource == "" || hasPath && keys == "":
		return rule, errors.New(`use "RESOURCE" or "RESOURCE:PATH", such as "statefulsets:metadata.annotations"`)
	case indexPattern.MatchString(path):
		return rule, errors.New("lists are compared in no order; leave the index out, or name the item, as in containers[name=app]")
	case hasPath:
		rule.keys = keys + "."
	}
	return rule, nil
}

// Entry returns the text of the narrowest Rule that covers path.
func Entry(resource schema.GroupResource, path Path) string {
	return strings.TrimSuffix(resource.Resource+":"+string(path), ":")
}

// Rules is a list of what to ignore.
type Rules []Rule

// Cover reports whether a rule covers path. The empty path is the whole object.
func (rules Rules) Cover(resource schema.GroupResource, path Path) bool {
	return slices.ContainsFunc(rules, func(r Rule) bool {
		return (r.Resource == resource.Resource || r.Resource == resource.String()) && covers(r.keys, path.steps())
	})
}

func covers(keys string, steps []string) bool {
	if keys == "" || len(steps) == 0 {
		return keys == ""
	}
	key := strings.TrimPrefix(punctuation.Replace(steps[0]), ".")
	if rest, ok := strings.CutPrefix(keys, key+"."); ok && covers(rest, steps[1:]) {
		return true
	}
	// A rule that names no item of a list is about all of them.
	return isItem(steps[0]) && covers(keys, steps[1:])
}
