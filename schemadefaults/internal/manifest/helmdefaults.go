package manifest

import (
	"slices"
	"strings"
)

const helmKeepReason = "a Helm directive is part of it"

// mayAffect reports whether cutting out a default could change what a template
// renders to in any other way. text is masked. That is so in three cases:
//
//	default: {{ .Values.mode }}      A directive is inside the entry, and would be lost.
//
//	default:                         A directive below may write the value, or more of
//	{{- toYaml .x | nindent 2 }}     a list or map. That would be left without its key.
//
//	default: 1                       The default is the only key that can be seen, so it
//	{{- include "int" . }}           would become {}. The keys that a directive writes
//	                                 above or below that would not be valid YAML.
func (ds directives) mayAffect(text []byte, site *Site, value *Node) bool {
	later := ds.endingAfter(site.start)
	if len(later) > 0 && later[0].start < site.end {
		return true
	}
	valueMayContinue := value.Is(Null) || value.Is(List) || value.Is(Map)
	if (site.isOnly || valueMayContinue) && later.writeDirectlyAfter(text, site.end) {
		return true
	}
	earlier := ds[:len(ds)-len(later)]
	return site.isOnly && earlier.writeDirectlyBefore(text, site.start)
}

// writeDirectlyAfter reports whether one of ds, which all follow an offset, writes
// something between that and the next piece of YAML.
func (ds directives) writeDirectlyAfter(text []byte, at int) bool {
	if len(ds) == 0 {
		return false
	}
	nextYAML := skipSpaceAndComments(text, at)
	for _, d := range ds {
		if d.start >= nextYAML {
			break
		}
		if !d.writesNothing() {
			return true
		}
	}
	return false
}

// writeDirectlyBefore reports whether one of ds, which all precede an offset, writes
// something between the previous piece of YAML and that.
func (ds directives) writeDirectlyBefore(text []byte, at int) bool {
	for _, d := range slices.Backward(ds) {
		if d.maskWord != "" || skipSpaceAndComments(text[:at], d.end) < at {
			break
		}
		if !d.writesNothing() {
			return true
		}
		at = d.start
	}
	return false
}

// mentionsHelm reports whether text holds a directive that only Helm would fill in.
//
// A directive in quotes is valid YAML, so its document may never be masked. It may
// also be no directive at all, but a default for a field that takes a Go template,
// such as '{{ .Name }}'. The names that Helm defines tell the two apart.
func mentionsHelm(text []byte) bool {
	for _, d := range findDirectives(text) {
		for _, word := range []string{".Values", ".Release", ".Chart", ".Capabilities", "include "} {
			if strings.Contains(d.text, word) {
				return true
			}
		}
	}
	return false
}
