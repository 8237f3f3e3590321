package e2e_test

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// shardReplica is one process of examples/sharded. It reaches the API server
// through a proxy of its own, on loopback.
type shardReplica struct {
	process *os.Process
	exited  chan struct{}
	exitErr error // set before exited is closed

	// While cutOff is set, no request is answered. abandoned gets the time at which
	// the replica gives up such a write of a Secret.
	cutOff    atomic.Bool
	abandoned chan time.Time

	mu     sync.Mutex
	log    []loggedLine
	writes []string // the method and path of each write of a Secret
}

type loggedLine struct {
	at   time.Time
	text string
}

func startShardReplica(t *testing.T, program string, args ...string) *shardReplica {
	r := &shardReplica{exited: make(chan struct{}), abandoned: make(chan time.Time, 1)}
	front := httptest.NewServer(r.intercept(cluster.NewProxy(t, server.Config, 0)))
	t.Cleanup(front.Close)
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{"test": {Server: front.URL}},
		Contexts: map[string]*clientcmdapi.Context{"test": {Cluster: "test"}}, CurrentContext: "test",
	}, kubeconfig))

	cmd := exec.CommandContext(t.Context(), program, append(args, "-kubeconfig", kubeconfig, "-v", "4")...)
	lines := bufio.NewScanner(testkit.Must(cmd.StderrPipe()))
	require.NoError(t, cmd.Start())
	r.process = cmd.Process
	go func() {
		defer close(r.exited)
		for lines.Scan() {
			r.mu.Lock()
			r.log = append(r.log, loggedLine{time.Now(), lines.Text()})
			r.mu.Unlock()
		}
		r.exitErr = cmd.Wait()
	}()
	t.Cleanup(func() {
		<-r.exited
		if t.Failed() {
			for _, line := range r.logged(`^(?:E|sharded:|.*"Serving").*`) {
				t.Log(line.text)
			}
		}
	})
	return r
}

func (r *shardReplica) intercept(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		writesSecret := req.Method != http.MethodGet && strings.Contains(req.URL.Path, "/secrets")
		if writesSecret {
			r.mu.Lock()
			r.writes = append(r.writes, req.Method+" "+req.URL.Path)
			r.mu.Unlock()
		}
		if !r.cutOff.Load() {
			next.ServeHTTP(w, req)
			return
		}
		_, _ = io.Copy(io.Discard, req.Body) // net/http sees a client leave only after the body
		<-req.Context().Done()
		if writesSecret {
			select {
			case r.abandoned <- time.Now():
			default:
			}
		}
	}
}

// logged returns the lines that match, each cut to the pattern's group if it has one.
func (r *shardReplica) logged(pattern string) (found []loggedLine) {
	re := regexp.MustCompile(pattern)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, line := range r.log {
		if match := re.FindStringSubmatch(line.text); match != nil {
			found = append(found, loggedLine{line.at, match[len(match)-1]})
		}
	}
	return found
}

// syncs returns the name of the object in each sync, whatever its result.
func (r *shardReplica) syncs() []loggedLine { return r.logged(`"Sync .* key="[^/]+/([^"]+)"`) }

func (r *shardReplica) secretWrites() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.writes)
}

func (r *shardReplica) wait(t *testing.T) error {
	select {
	case <-r.exited:
	case <-time.After(time.Minute):
		require.FailNow(t, "the replica has not exited")
	}
	return r.exitErr
}
