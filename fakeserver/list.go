package fakeserver

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// page is the answer to a list.
type page struct {
	metav1.ListMeta
	items []*object
}

// position is what a continue token holds.
type position struct {
	Version uint64
	After   objectName
}

func (r *resource) list(req *request) (p page, err error) {
	defer func() { r.report(req, err) }()
	from, err := r.startOfList(req)
	if err != nil {
		return p, err
	}
	if p.items, err = req.selectFrom(r.objectsAt(from.Version)); err != nil {
		return p, err
	}
	p.ResourceVersion = formatVersion(from.Version)
	p.items = slices.DeleteFunc(p.items, func(o *object) bool { return compareNames(o.name(), from.After) <= 0 })

	// The API server's cache answers a list at version "0" whole.
	limit := req.ListOptions.Limit
	if rest := int64(len(p.items)) - limit; limit > 0 && rest > 0 && req.ListOptions.ResourceVersion != "0" {
		p.items = p.items[:limit]
		token, err := json.Marshal(position{from.Version, p.items[limit-1].name()})
		if err != nil {
			return p, err
		}
		if p.Continue = base64.RawURLEncoding.EncodeToString(token); req.Labels.Empty() && req.Fields.Empty() {
			p.RemainingItemCount = ptr.To(rest)
		}
	}
	return p, nil
}

func (r *resource) startOfList(req *request) (from position, _ error) {
	options := req.ListOptions
	asked, err := r.server.reachedVersion(options.ResourceVersion)
	switch {
	case err != nil:
		return from, err
	case options.Continue != "":
		token, err := base64.RawURLEncoding.DecodeString(options.Continue)
		if err != nil || json.Unmarshal(token, &from) != nil || asked != 0 {
			return from, apierrors.NewBadRequest("the continue token is not valid, or comes with a resourceVersion")
		}
	case options.ResourceVersionMatch == metav1.ResourceVersionMatchExact, asked != 0 && options.Limit > 0 && options.ResourceVersionMatch == "":
		from.Version = asked
	default:
		from.Version = r.server.version
	}
	if r.hasExpired(req, from.Version) {
		return from, errExpired
	}
	return from, nil
}

// reachedVersion parses a version that a read must be at least as new as.
func (s *Server) reachedVersion(text string) (uint64, error) {
	version, err := parseVersion(text)
	if version > s.version {
		tooNew := apierrors.NewTimeoutError(fmt.Sprintf("Too large resource version: %d, current: %d", version, s.version), 1)
		tooNew.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeResourceVersionTooLarge, Message: "Too large resource version"}}
		return 0, tooNew
	}
	return version, err
}

// objectsAt returns the objects as they were at a version. One that did not exist
// yet may be there as nil.
func (r *resource) objectsAt(version uint64) map[objectName]*object {
	objects := maps.Clone(r.objects)
	for _, c := range slices.Backward(r.history) {
		if c.version <= version {
			break
		}
		objects[c.name()] = c.old
	}
	return objects
}
