package crsync_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/meta/testrestmapper"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	dynamicfake "k8s.io/client-go/dynamic/fake"
	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/crsync/internal/test/appv1"
	"github.com/ctrlsync/ctrlsync/fakeserver"
)

// apiServer speaks the API's JSON in memory, so that a real manager can run in
// virtual time. It is the transport of its clients, and opens no socket.
type apiServer struct {
	*fakeserver.Server
	gateway
	store *dynamicfake.FakeDynamicClient

	mu      sync.Mutex
	missing string // missing is a kind that is not served.
}

var (
	builtInKinds = testrestmapper.TestOnlyStaticRESTMapper(testScheme)
	resourcePath = regexp.MustCompile(`^/behind/a/proxy/(?:api|apis/([^/]+))/([^/]+)(?:/namespaces/([^/]+))?/([^/]+)/?([^/]*)/?(.*)$`)
)

func newAPIServer(t *testing.T) *apiServer {
	store := dynamicfake.NewSimpleDynamicClientWithCustomListKinds(runtime.NewScheme(), map[schema.GroupVersionResource]string{
		{Group: "apps", Version: "v1", Resource: "deployments"}: "DeploymentList",
		{Version: "v1", Resource: "pods"}:                       "PodList",
		{Version: "v1", Resource: "configmaps"}:                 "ConfigMapList",
		{Version: "v1", Resource: "secrets"}:                    "SecretList",
		appv1.GroupVersion.WithResource("apps"):                 "AppList",
	})
	return &apiServer{Server: fakeserver.Serve(t, store), store: store}
}

func (s *apiServer) config() *rest.Config {
	return &rest.Config{Host: "http://127.0.0.1/behind/a/proxy", Transport: s.before(s), QPS: -1, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeJSON}}
}

func (s *apiServer) set(setting *string, value string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*setting = value
}

func (s *apiServer) is(setting *string, value string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return *setting == value
}

// mapper stands in for discovery.
type mapper struct {
	meta.RESTMapper
	server *apiServer
}

func (m mapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if m.server.is(&m.server.missing, kind.Kind) {
		return nil, &meta.NoKindMatchError{GroupKind: kind, SearchedVersions: versions}
	}
	return m.RESTMapper.RESTMapping(kind, versions...)
}

func (m mapper) RESTMappings(kind schema.GroupKind, versions ...string) ([]*meta.RESTMapping, error) {
	mapping, err := m.RESTMapping(kind, versions...)
	return []*meta.RESTMapping{mapping}, err
}

func (s *apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Request: r}
	reply, err := s.answer(r)
	var refusal *apierrors.StatusError
	if errors.As(err, &refusal) {
		refusal.ErrStatus.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
		reply, response.StatusCode = refusal.ErrStatus, int(refusal.ErrStatus.Code)
	} else if err != nil {
		return nil, err
	}
	if stream, ok := reply.(io.ReadCloser); ok {
		response.Body = stream
	} else {
		response.Body = io.NopCloser(bytes.NewReader(must(json.Marshal(asAccepted(r, reply)))))
	}
	return response, nil
}

func (s *apiServer) answer(r *http.Request) (any, error) {
	parts := resourcePath.FindStringSubmatch(r.URL.Path)
	resource, name, subresources := schema.GroupVersionResource{Group: parts[1], Version: parts[2], Resource: parts[4]}, parts[5], strings.Fields(parts[6])
	objects, ctx, query := s.store.Resource(resource).Namespace(parts[3]), r.Context(), r.URL.Query()
	selected := metav1.ListOptions{LabelSelector: query.Get("labelSelector"), FieldSelector: query.Get("fieldSelector")}
	var body []byte
	if r.Body != nil {
		body = must(io.ReadAll(r.Body))
	}
	obj, deletion := &unstructured.Unstructured{}, metav1.DeleteOptions{}
	_, _ = obj.UnmarshalJSON(body), json.Unmarshal(body, &deletion) // A body is at most one of the two.

	switch {
	case r.Method == http.MethodGet && name != "":
		return objects.Get(ctx, name, metav1.GetOptions{})
	case query.Has("watch"):
		selected.ResourceVersion = query.Get("resourceVersion")
		return streamEvents(r, objects, selected)
	case r.Method == http.MethodGet:
		return listOf(r, resource, objects, selected)
	case r.Method == http.MethodPost:
		return objects.Create(ctx, obj, metav1.CreateOptions{DryRun: query["dryRun"]})
	case r.Method == http.MethodPut:
		return objects.Update(ctx, obj, metav1.UpdateOptions{DryRun: query["dryRun"]}, subresources...)
	case r.Method == http.MethodPatch:
		return objects.Patch(ctx, name, types.PatchType(r.Header.Get("Content-Type")), body, metav1.PatchOptions{DryRun: query["dryRun"]}, subresources...)
	case name == "":
		deleted := must(listOf(r, resource, objects, selected))
		return deleted, objects.DeleteCollection(ctx, deletion, selected)
	}
	if err := objects.Delete(ctx, name, deletion); err != nil {
		return nil, err
	}
	if left, err := objects.Get(ctx, name, metav1.GetOptions{}); err == nil && left.GetDeletionTimestamp() != nil {
		return left, nil
	}
	return metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess}, nil
}

// listOf leaves out the kinds of the items, as a server does for built-in kinds.
func listOf(r *http.Request, resource schema.GroupVersionResource, objects dynamic.ResourceInterface, selected metav1.ListOptions) (*unstructured.UnstructuredList, error) {
	list, err := objects.List(r.Context(), selected)
	if err != nil {
		return nil, err
	}
	list.SetGroupVersionKind(resource.GroupVersion().WithKind(must(builtInKinds.KindFor(resource)).Kind + "List"))
	for _, item := range list.Items {
		delete(item.Object, "kind")
		delete(item.Object, "apiVersion")
	}
	slices.SortFunc(list.Items, func(a, b unstructured.Unstructured) int { return strings.Compare(a.GetName(), b.GetName()) })
	return list, nil
}

func streamEvents(r *http.Request, objects dynamic.ResourceInterface, selected metav1.ListOptions) (io.ReadCloser, error) {
	w, err := objects.Watch(r.Context(), selected)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		defer w.Stop()
		for {
			select {
			case <-r.Context().Done():
				return
			case event, open := <-w.ResultChan():
				if status, ok := event.Object.(*metav1.Status); ok {
					status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
				}
				if !open || json.NewEncoder(writer).Encode(map[string]any{"type": event.Type, "object": asAccepted(r, event.Object)}) != nil {
					return
				}
			}
		}
	}()
	// Closing the writer ends the stream with EOF. Any other error becomes an event,
	// which controller-runtime's filter of metadata watches waits for ever to hand on.
	return struct {
		io.Reader
		io.Closer
	}{reader, writer}, nil
}

// asAccepted cuts a reply down to its metadata if the client has asked for that.
func asAccepted(r *http.Request, reply any) any {
	if !strings.Contains(r.Header.Get("Accept"), "as=PartialObjectMetadata") {
		return reply
	}
	switch reply := reply.(type) {
	case *unstructured.Unstructured:
		return map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadata", "metadata": reply.Object["metadata"]}
	case *unstructured.UnstructuredList:
		var items []any
		for _, item := range reply.Items {
			items = append(items, asAccepted(r, &item))
		}
		return map[string]any{"apiVersion": "meta.k8s.io/v1", "kind": "PartialObjectMetadataList", "metadata": reply.Object["metadata"], "items": items}
	}
	return reply
}
