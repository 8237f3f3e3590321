package serverparity_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var (
	server *cluster.Cluster
	crds   = []string{filepath.Join(cluster.Root(), "fakeserver", "testdata", "gadgets")}
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(klog.Background()) // envtest prints a stack trace without one
	var err error
	if server, err = cluster.Start(); err != nil {
		log.Fatal(err)
	}
	if _, err = envtest.InstallCRDs(server.Config, envtest.CRDInstallOptions{Paths: crds}); err == nil {
		m.Run()
	}
	if err := cmp.Or(err, server.Stop()); err != nil {
		log.Fatal(err)
	}
}

// compare runs a script on both servers, each time in a new namespace of the same
// name, and returns all that the real one answered.
func compare(t *testing.T, opts fakeserver.Options, script func(*session)) string {
	namespace := server.CreateNamespace(t, metav1.ObjectMeta{GenerateName: "test-"})
	run := func(config *rest.Config) []note {
		s := &session{t: t, config: config, client: testkit.Must(rest.HTTPClientFor(config)), namespace: namespace, aliases: map[string]int{}}
		script(s)
		return s.notes
	}
	opts.CRDs = crds
	want, got := run(server.Config), run(fakeserver.New(t, opts).Config())

	var all strings.Builder
	differences := 0
	for i := range min(len(want), len(got)) {
		if all.WriteString(want[i].answer); !assert.Equal(t, want[i].answer, got[i].answer, "%s\nreal: %s\nfake: %s", want[i].request, want[i].message, got[i].message) {
			differences++
			require.Less(t, differences, 3, "later answers would differ because of these")
		}
	}
	assert.Len(t, got, len(want))
	return all.String()
}

// session sends raw requests to one server, and notes the answers.
type session struct {
	t         *testing.T
	config    *rest.Config
	client    *http.Client
	namespace string
	notes     []note
	// aliases numbers the values that a server chooses, in the order of their appearance.
	aliases map[string]int
}

// note is one answer. The words of an error are kept for the reader, and are not compared.
type note struct{ request, answer, message string }

type object = unstructured.Unstructured

func parse(format string, args ...any) *object {
	o := &object{}
	return testkit.Must(o, utilyaml.Unmarshal(fmt.Appendf(nil, format, args...), &o.Object))
}

// open sends a request. "~" in its path stands for the session's namespace.
func (s *session) open(method, path string, header http.Header, body any) *http.Response {
	var content []byte
	if o, ok := body.(*object); ok {
		content = testkit.Must(json.Marshal(o.Object))
	} else if body != nil {
		content = testkit.Must(yaml.YAMLToJSON([]byte(body.(string))))
	}
	url := strings.TrimSuffix(s.config.Host, "/") + strings.Replace(path, "~", "namespaces/"+s.namespace, 1)
	request := testkit.Must(http.NewRequestWithContext(s.t.Context(), method, url, bytes.NewReader(content)))
	request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json"}, "User-Agent": {"script/v1"}}
	for name, values := range header {
		request.Header[name] = values
	}
	return testkit.Must(s.client.Do(request))
}

// peek reads an object, or the Status of an error, and notes nothing.
func (s *session) peek(path string) *object {
	_, o := read(s.open(http.MethodGet, path, nil, nil))
	return o
}

func read(response *http.Response) (int, *object) {
	defer response.Body.Close()
	o, body := &object{}, testkit.Must(io.ReadAll(response.Body))
	if utilyaml.Unmarshal(body, &o.Object) != nil {
		o.Object = map[string]any{"kind": "Status", "status": "Failure", "reason": "NotFound", "message": string(body)}
	}
	return response.StatusCode, o
}

// send takes a body in YAML or as an *object. It returns nil after an error.
func (s *session) send(method, path string, header http.Header, body any) *object {
	code, o := read(s.open(method, path, header, body))
	n := note{request: fmt.Sprint(len(s.notes), ": ", method, " ", path, " ", header, " ", body)}
	if code < http.StatusBadRequest {
		n.answer = fmt.Sprint(code, "\n", s.describe(o))
	} else {
		n.answer, n.message = fmt.Sprintln(code, describeError(o)), fmt.Sprint(o.Object["message"])
		o = nil
	}
	s.notes = append(s.notes, n)
	return o
}

func (s *session) get(path string) *object { return s.send(http.MethodGet, path, nil, nil) }
func (s *session) post(path string, body any) *object {
	return s.send(http.MethodPost, path, nil, body)
}
func (s *session) put(path string, body any) *object { return s.send(http.MethodPut, path, nil, body) }
func (s *session) delete(path string, options any) *object {
	return s.send(http.MethodDelete, path, nil, options)
}

func (s *session) patch(path string, patchType types.PatchType, body any) *object {
	return s.send(http.MethodPatch, path, http.Header{"Content-Type": {string(patchType)}}, body)
}

func (s *session) merge(path string, body any) *object {
	return s.patch(path, types.MergePatchType, body)
}

// quietly returns what do does, and forgets the answers.
func (s *session) quietly(do func() *object) *object {
	notes, aliases := s.notes, maps.Clone(s.aliases)
	defer func() { s.notes, s.aliases = notes, aliases }()
	return do()
}

func (s *session) note(about string, answer any) {
	s.notes = append(s.notes, note{request: about, answer: fmt.Sprintln(answer)})
}

// watch starts a watch. Its result notes the events up to the first that is last.
func (s *session) watch(path string, header http.Header) func(last func(eventType string, o *object) bool) {
	response := s.open(http.MethodGet, path, header, nil)
	require.Equal(s.t, http.StatusOK, response.StatusCode)
	// The real server ends a watch that is not read.
	events := make(chan *object, 10_000)
	go func() {
		defer close(events)
		for decoder := json.NewDecoder(response.Body); ; {
			var event struct {
				Type   string
				Object map[string]any
			}
			if decoder.Decode(&event) != nil {
				return
			}
			events <- &object{Object: map[string]any{"type": event.Type, "object": event.Object}}
		}
	}()
	return func(last func(string, *object) bool) {
		defer response.Body.Close()
		for event := range events {
			eventType, o := event.Object["type"].(string), &object{Object: event.Object["object"].(map[string]any)}
			if eventType != "BOOKMARK" || len(o.GetAnnotations()) > 0 {
				s.note("an event of "+path, eventType+"\n"+s.describe(o))
			}
			if last(eventType, o) {
				return
			}
		}
		s.t.Errorf("the watch of %s ended early", path)
	}
}

// describeError gives the reason, and each field with its kind of problem.
func describeError(status *object) string {
	var causes []string
	all, _, _ := unstructured.NestedSlice(status.Object, "details", "causes")
	for _, cause := range all {
		// The real server adds a cause with no field when it skips the CEL rules.
		if cause := cause.(map[string]any); cause["field"] != "<nil>" {
			causes = append(causes, fmt.Sprint(cause["reason"], " ", cause["field"]))
		}
	}
	slices.Sort(causes)
	return fmt.Sprint(status.Object["reason"], slices.Compact(causes))
}

var (
	times = regexp.MustCompile(`20[2-9]\d-\d\d-\d\dT[\d:.]+Z`)
	// chosen matches the UIDs, versions, addresses and ports that a server picks.
	chosen = regexp.MustCompile(`\w{8}-\w{4}-\w{4}-\w{4}-\w{12}|(?m:^  resourceVersion: .*)|10\.(0|96)\.\d+\.\d+|[nN]odePort: \d+`)
)

// describe returns an object as YAML, without what is bound to differ.
func (s *session) describe(o *object) string {
	o = o.DeepCopy()
	if o.IsList() {
		var items []string
		for _, item := range o.Object["items"].([]any) {
			items = append(items, s.describe(&object{Object: item.(map[string]any)}))
		}
		list := testkit.Must(o.ToList())
		return fmt.Sprintln(o.GetAPIVersion(), o.GetKind(), "continues:", list.GetContinue() != "", o.Object["metadata"].(map[string]any)["remainingItemCount"], items)
	}
	if o.GetAnnotations()[metav1.InitialEventsAnnotationKey] != "" {
		return fmt.Sprint(o.GroupVersionKind(), o.GetAnnotations())
	}
	// The order of the managers follows the second in which each wrote.
	owners := o.GetManagedFields()
	slices.SortFunc(owners, func(a, b metav1.ManagedFieldsEntry) int {
		return cmp.Compare(fmt.Sprint(a.Manager, a.Operation, a.Subresource, a.APIVersion), fmt.Sprint(b.Manager, b.Operation, b.Subresource, b.APIVersion))
	})
	for i := range owners {
		owners[i].Time = nil
	}
	if o.SetManagedFields(owners); o.GetKind() == "Lease" { // New lists this difference.
		o.SetManagedFields(nil)
	}
	text := times.ReplaceAllString(string(testkit.Must(yaml.Marshal(o.Object))), "TIME")
	return chosen.ReplaceAllStringFunc(text, func(value string) string {
		if s.aliases[value] == 0 {
			s.aliases[value] = len(s.aliases) + 1
		}
		return fmt.Sprint("<chosen ", s.aliases[value], ">")
	})
}
