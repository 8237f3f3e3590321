package informer_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

var (
	managed      = labels.Set{"managed": "true"}
	errFetchLost = errors.New("the answer was lost")
)

func versionOf(obj metav1.Object) int { return testkit.Must(strconv.Atoi(obj.GetResourceVersion())) }

// checkedReader reads Secrets, and checks each answer against the metadata.
type checkedReader struct {
	t       *testing.T
	secrets *informer.OnDemand[*corev1.Secret]
	served  *atomic.Int32
}

func (r checkedReader) get(name cache.ObjectName) (*corev1.Secret, error) {
	shown, exists, _ := r.secrets.Informer().GetStore().GetByKey(name.String())
	secret, err := r.secrets.Get(context.Background(), name)
	if err != nil {
		assert.True(r.t, apierrors.IsNotFound(err) || errors.Is(err, errFetchLost), err)
		return nil, err
	}
	r.served.Add(1)
	assert.Equal(r.t, managed, labels.Set(secret.Labels), "%s is outside the selector", name)
	if exists {
		assert.GreaterOrEqual(r.t, versionOf(secret), versionOf(shown.(metav1.Object)), "%s is older than its metadata", name)
	}
	return secret, nil
}

// signer is a controller whose keys refer to Secrets. It signs each new password
// in an annotation, and remembers what it last read for each key.
type signer struct {
	reader checkedReader
	server *secretServer
	writes *queue.Writes[cache.ObjectName]

	mu       sync.Mutex
	lastRead map[cache.ObjectName]string
	written  map[cache.ObjectName]int // the version of each key's latest write
}

func secretOf(user cache.ObjectName) cache.ObjectName {
	return cache.NewObjectName(user.Namespace, user.Name[:len(user.Name)-len("-user")])
}

func startSigner(t *testing.T, server *secretServer, reader checkedReader, names []cache.ObjectName) *signer {
	users := cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{"secret": func(obj any) ([]string, error) {
		return []string{secretOf(cache.MetaObjectToName(obj.(metav1.Object))).String()}, nil
	}})
	for _, name := range names {
		require.NoError(t, users.Add(configMap(name.Namespace, name.Name+"-user")))
	}
	q := queue.New[cache.ObjectName](nil, queue.Config{})
	t.Cleanup(q.ShutDown)
	enqueuer := testkit.Must(queue.NewEnqueuer(q, queue.ByName, queue.Options{}))
	testkit.Must(reader.secrets.Informer().AddEventHandler(enqueuer.Related(testkit.Must(queue.Referrers(users, "secret")), queue.RelatedOptions{})))
	s := &signer{
		reader: reader, server: server, writes: testkit.Must(q.Track(reader.secrets.Informer())),
		lastRead: map[cache.ObjectName]string{}, written: map[cache.ObjectName]int{},
	}
	for range 2 {
		go func() {
			for key, shutdown := q.Get(); !shutdown; key, shutdown = q.Get() {
				if s.sync(key) == nil {
					q.Forget(key)
				} else {
					q.AddRateLimited(key)
				}
				q.Done(key)
			}
		}()
	}
	return s
}

func (s *signer) sync(key cache.ObjectName) error {
	secret, err := s.reader.get(secretOf(key))
	s.mu.Lock()
	defer s.mu.Unlock()
	if apierrors.IsNotFound(err) {
		delete(s.lastRead, secretOf(key))
		return nil
	}
	if err != nil {
		return err
	}
	assert.GreaterOrEqual(s.reader.t, versionOf(secret), s.written[key], "%s does not read its own write", key)
	s.lastRead[secretOf(key)] = passwordOf(secret)
	if secret.Annotations["signed"] == passwordOf(secret) {
		return nil
	}
	secret = secret.DeepCopy()
	secret.Annotations = map[string]string{"signed": passwordOf(secret)}
	secret, err = s.server.kube.CoreV1().Secrets(key.Namespace).Update(context.Background(), secret, metav1.UpdateOptions{})
	s.writes.Wrote(key, secret, err)
	if err == nil {
		s.written[key] = versionOf(secret)
	}
	return err
}

func TestOnDemandNeverServesABodyOlderThanTheMetadata(t *testing.T) {
	var names []cache.ObjectName
	for _, namespace := range []string{"shop", "blog"} {
		for i := range 3 {
			names = append(names, cache.NewObjectName(namespace, fmt.Sprint("secret", i)))
		}
	}
	for seed := range uint64(12) {
		run(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			server, namespace := newSecretServer(t), []string{"", "shop"}[seed%2]
			f := newFactory(t, informer.Options{Namespace: namespace, Kinds: kindOptions{secretKind: {Labels: managed.AsSelector()}}})
			reader := checkedReader{t, server.request(f), &atomic.Int32{}}
			controller := startSigner(t, server, reader, names)
			start(t, f)
			server.Disturb(seed)

			random := rand.New(rand.NewPCG(seed, 0))
			var readers sync.WaitGroup
			for step := range 400 {
				// Answers overtake each other, and the events of later writes.
				delay, lost := time.Duration(random.IntN(8000))*time.Millisecond, random.IntN(6) == 0
				server.setAfterGet(func(context.Context) error {
					time.Sleep(delay)
					return map[bool]error{true: errFetchLost}[lost]
				})
				switch name, password := names[random.IntN(len(names))], fmt.Sprint(step); random.IntN(20) {
				case 0:
					server.remove(name)
				case 1:
					server.put(name, password) // It leaves the selector.
				case 2:
					server.remove(name)
					fallthrough
				case 3, 4, 5, 6:
					server.put(name, password, func(s *corev1.Secret) { s.Labels = managed })
				case 7:
					if step%4 == 0 {
						server.Expire("secrets")
					}
				default:
					readers.Go(func() { _, _ = reader.get(name) })
				}
				pass(time.Duration(random.IntN(1500)) * time.Millisecond)
			}
			server.setAfterGet(nil)
			readers.Wait()
			server.Settle()

			want := map[cache.ObjectName]string{}
			for _, secret := range testkit.Must(server.kube.CoreV1().Secrets(namespace).List(t.Context(), metav1.ListOptions{LabelSelector: managed.String()})).Items {
				want[cache.MetaObjectToName(&secret)] = passwordOf(&secret)
				assert.Equal(t, passwordOf(&secret), secret.Annotations["signed"])
			}
			controller.mu.Lock()
			defer controller.mu.Unlock()
			assert.Equal(t, want, controller.lastRead, "no rotation was missed")
			assert.Greater(t, reader.served.Load(), int32(20))
		})
	}
}
