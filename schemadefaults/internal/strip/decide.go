package strip

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/crd"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/kubetypes"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/manifest"
	"github.com/ctrlsync/ctrlsync/schemadefaults/internal/needs"
)

// decision is a Finding and the place of its default.
type decision struct {
	Finding
	schema   *crd.Schema
	rootKeys []string // These lead from the CRD to the root of the schema.
}

// decide returns a decision for each selected default of c, and the number for
// Report.DetectableLeft.
func (r *Run) decide(c crd.CRD) (decisions []decision, detectableLeft int) {
	r.seenCRDs = append(r.seenCRDs, c.Name)
	for _, version := range c.Versions {
		needed := needs.Of(version)
		reasonToKeep := func(s *crd.Schema, selectionReason string) string {
			reasons := []string{selectionReason, r.schemaReason(c, needed, s), r.baselineReason(c, version, s)}
			return strings.Join(slices.DeleteFunc(reasons, func(text string) bool { return text == "" }), ", and ")
		}
		detected := detect(version)
		selected, misread := detected, map[*crd.Schema]bool{}
		if len(r.paths) > 0 || r.markers != nil {
			selected, misread = r.selectByPathsAndMarkers(c, version)
		}
		r.applyKeep(c, version, selected, detected)

		first := len(decisions)
		for s, reason := range selected {
			f := Finding{CRD: c.Name, Version: version.Names[0], Path: s.Path().String(), Value: s.DefaultValue()}
			if !misread[s] {
				f.Reason = reasonToKeep(s, reason)
			}
			f.Removed = f.Reason == ""
			decisions = append(decisions, decision{Finding: f, schema: s, rootKeys: version.Keys})
		}
		slices.SortFunc(decisions[first:], func(a, b decision) int { return cmp.Compare(a.Path, b.Path) })

		for s, reason := range detected {
			if _, isSelected := selected[s]; !isSelected && reasonToKeep(s, reason) == "" {
				detectableLeft++
			}
		}
	}
	return decisions, detectableLeft
}

// selection holds the schemas whose defaults get a Finding. Each has the reason
// for which its default stays whatever the schema and the baseline say, or "".
type selection map[*crd.Schema]string

func detect(version crd.Version) selection {
	detected := selection{}
	for s, origin := range kubetypes.Detect(version.Root) {
		switch origin {
		case kubetypes.Kubernetes:
			detected[s] = ""
		case kubetypes.OperatorValue:
			detected[s] = "Kubernetes has no such default there, so it is taken for the operator's (to strip it, select it by path or marker)"
		case kubetypes.UnknownField:
			detected[s] = "its field may be the operator's; if it is from a newer Kubernetes, select the template by path or marker"
		}
	}
	return detected
}

// selectByPathsAndMarkers also returns those of the selected schemas whose default
// is only controller-gen's misreading of a marker. Nothing may keep such a default.
func (r *Run) selectByPathsAndMarkers(c crd.CRD, version crd.Version) (selected selection, misread map[*crd.Schema]bool) {
	selected, misread = selection{}, map[*crd.Schema]bool{}
	var subtrees, maybeMisread []*crd.Schema
	if r.markers != nil {
		subtrees, maybeMisread = r.markers.Select(c, version)
	}
	for _, p := range r.paths {
		subtrees = append(subtrees, p.Find(c, version))
	}
	for _, subtree := range subtrees {
		subtree.WalkDefaults(func(s *crd.Schema) { selected[s] = "" })
	}
	for _, s := range maybeMisread {
		if s.DefaultValue() == true {
			selected[s], misread[s] = "", true
		}
	}
	return selected, misread
}

// applyKeep gives a reason to each default in selections that a Keep path covers.
func (r *Run) applyKeep(c crd.CRD, version crd.Version, selections ...selection) {
	for _, p := range r.keep {
		p.Find(c, version).WalkDefaults(func(s *crd.Schema) {
			for _, selected := range selections {
				if _, isSelected := selected[s]; isSelected {
					selected[s] = "it is kept on request (" + p.String() + ")"
				}
			}
		})
	}
}

// schemaReason returns why the CRD needs the default of s, or "".
//
// Without a baseline, any default may have been released. With one, every version
// of the CRD counts, since an object that was stored with a default under one
// version is served with that value under the others.
func (r *Run) schemaReason(c crd.CRD, needed needs.Needs, s *crd.Schema) string {
	if reason := needed.Reason(s); reason != "" {
		return reason
	}
	if r.baseline.IsEmpty() || r.baseline.AnyVersionHasDefault(c.Name, s.Path()) {
		return needed.WholeUse(s)
	}
	return ""
}

// baselineReason returns why the default of s stays if version was released with
// one there, or "".
func (r *Run) baselineReason(c crd.CRD, version crd.Version, s *crd.Schema) string {
	released, found := r.baseline.Default(c.Name, version.Names, s.Path())
	switch {
	case !found:
		return ""
	case reflect.DeepEqual(released, s.DefaultValue()):
		return "it is in the baseline"
	}
	return "it is in the baseline, with the value " + manifest.Format(released)
}
