package apirequest

import (
	"cmp"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	listvalidation "k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
)

// FromPath returns what a URL's path names. It reports false for a path that is
// not about a resource, such as those of discovery.
func FromPath(path string) (r Request, ok bool) {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		r.Resource.Version, parts = parts[1], parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		r.Resource.Group, r.Resource.Version, parts = parts[1], parts[2], parts[3:]
	default:
		return r, false
	}
	if parts[0] == "watch" { // Nothing has used such a path for years.
		return r, false
	}
	if len(parts) > 2 && parts[0] == "namespaces" && !slices.Contains([]string{"status", "finalize"}, parts[2]) {
		r.Name.Namespace, parts = parts[1], parts[2:]
	}
	r.Resource.Resource = parts[0]
	if len(parts) > 1 {
		r.Name.Name, r.Subresource = parts[1], strings.Join(parts[2:], "/")
	}
	return r, true
}

// ReadHTTP fills in the rest of a request that came from FromPath.
func (r *Request) ReadHTTP(request *http.Request, body []byte) error {
	query, named := request.URL.Query(), r.Name.Name != ""
	var err error
	switch method := request.Method; {
	case method == http.MethodGet && named:
		r.Verb = Get
		if query.Has("watch") {
			err = NotImplemented("a watch with a name in its path; use a field selector")
		}
	case method == http.MethodGet:
		r.Verb = List
		if err = r.readListOptions(query); r.ListOptions.Watch {
			r.Verb = Watch
		}
	case method == http.MethodPost && named == (r.Subresource != ""):
		r.Verb = Create
		err = r.readWrite(request, body)
	case method == http.MethodPut && named:
		r.Verb = Update
		err = r.readWrite(request, body)
	case method == http.MethodPatch && named:
		r.Verb = Patch
		err = r.readWrite(request, body)
	case method == http.MethodDelete && named:
		r.Verb = Delete
		err = r.readDeleteOptions(request, body)
	case method == http.MethodDelete:
		r.Verb = DeleteCollection
		err = cmp.Or(r.readListOptions(query), r.readDeleteOptions(request, body))
	default:
		r.Verb = strings.ToLower(method)
		err = apierrors.NewMethodNotSupported(r.Resource.GroupResource(), method)
	}
	return cmp.Or(err, r.readAccept(request.Header.Get("Accept")))
}

func (r *Request) readListOptions(query url.Values) error {
	if err := metav1.Convert_url_Values_To_v1_ListOptions(&query, &r.ListOptions, nil); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	var parsed metainternal.ListOptions
	if err := metainternal.Convert_v1_ListOptions_To_internalversion_ListOptions(&r.ListOptions, &parsed, nil); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	r.Labels, r.Fields = parsed.LabelSelector, parsed.FieldSelector
	return invalidOptions("ListOptions", listvalidation.ValidateListOptions(&parsed, true))
}

func (r *Request) readWrite(request *http.Request, body []byte) (err error) {
	if r.Verb == Patch {
		r.PatchType, r.Patch = types.PatchType(contentType(request)), body
	} else if r.Body, err = decodeBody(request, body); err != nil {
		return err
	}
	var options metav1.PatchOptions
	query := request.URL.Query()
	if err := metav1.Convert_url_Values_To_v1_PatchOptions(&query, &options, nil); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	err = r.setWriteOptions(options)
	program, _, _ := strings.Cut(request.UserAgent(), "/")
	r.Manager = cmp.Or(r.Manager, program)
	return err
}

func (r *Request) readDeleteOptions(request *http.Request, body []byte) error {
	var options metav1.DeleteOptions
	query := request.URL.Query()
	err := metav1.Convert_url_Values_To_v1_DeleteOptions(&query, &options, nil)
	if err == nil && len(body) > 0 {
		var content map[string]any
		if content, err = decodeBody(request, body); err != nil {
			return err
		}
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(content, &options)
	}
	if err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return r.SetDeleteOptions(options)
}

func contentType(request *http.Request) string {
	mediaType, _, _ := mime.ParseMediaType(request.Header.Get("Content-Type"))
	return cmp.Or(mediaType, runtime.ContentTypeJSON)
}

// decodeBody takes protobuf too, because many controllers ask for it whatever
// their config said.
func decodeBody(request *http.Request, body []byte) (content map[string]any, err error) {
	switch mediaType := contentType(request); mediaType {
	case runtime.ContentTypeJSON:
		err = json.Unmarshal(body, &content)
	case runtime.ContentTypeYAML:
		err = yaml.Unmarshal(body, &content)
	case runtime.ContentTypeProtobuf:
		var typed runtime.Object
		codec, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), mediaType)
		if typed, err = runtime.Decode(codec.Serializer, body); runtime.IsNotRegisteredError(err) {
			return nil, unsupported(http.StatusUnsupportedMediaType, "protobuf for a kind that client-go lacks")
		} else if err == nil {
			content, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		}
	default:
		return nil, unsupported(http.StatusUnsupportedMediaType, "a body in "+mediaType)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("read the body: %v", err))
	}
	if content == nil {
		return nil, apierrors.NewBadRequest("the body holds no object")
	}
	return content, nil
}

// readAccept takes the first form that the client accepts and the server has.
func (r *Request) readAccept(accept string) error {
	for clause := range strings.SplitSeq(cmp.Or(accept, "*/*"), ",") {
		mediaType, parameters, _ := mime.ParseMediaType(clause)
		r.MetadataOnly = strings.HasPrefix(parameters["as"], "PartialObjectMetadata")
		if slices.Contains([]string{runtime.ContentTypeJSON, "application/*", "*/*"}, mediaType) && (r.MetadataOnly || parameters["as"] == "") {
			return nil
		}
	}
	return unsupported(http.StatusNotAcceptable, "a reply in "+accept)
}

// unsupported has the status that tells a client to fall back to JSON.
func unsupported(code int, what string) error {
	return Error(code, NotImplemented("%s; use %s", what, runtime.ContentTypeJSON).Error())
}
