package informer_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/fake"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

var secretKind = corev1.SchemeGroupVersion.WithKind("Secret").GroupKind()

// secretServer serves Secrets and their metadata, and lets a test delay or fail
// the answer to a get.
type secretServer struct {
	*fakeserver.Server
	t    *testing.T
	kube *fake.Clientset
	gets atomic.Int32

	// afterGet runs once the server has read a body. Its error replaces the answer.
	afterGet atomic.Pointer[func(context.Context) error]
}

func newSecretServer(t *testing.T) *secretServer {
	kube := fake.NewSimpleClientset()
	return &secretServer{Server: fakeserver.Serve(t, kube), t: t, kube: kube}
}

func (s *secretServer) setAfterGet(f func(context.Context) error) { s.afterGet.Store(&f) }

func (s *secretServer) request(f *informer.Factory) *informer.OnDemand[*corev1.Secret] {
	return testkit.Must(informer.ForOnDemand(f, s.bodiesIn, secretMetadata{kube: s.kube}))
}

// start returns a cache that has synced.
func (s *secretServer) start(opts informer.Options) *informer.OnDemand[*corev1.Secret] {
	f := newFactory(s.t, opts)
	secrets := s.request(f)
	start(s.t, f)
	return secrets
}

// put creates or replaces a Secret, and returns it as stored.
func (s *secretServer) put(name cache.ObjectName, password string, edits ...func(*corev1.Secret)) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: name.Namespace, Name: name.Name}, Data: map[string][]byte{"password": []byte(password)}}
	for _, edit := range edits {
		edit(secret)
	}
	resource, stored := corev1.SchemeGroupVersion.WithResource("secrets"), s.kube.Tracker()
	if stored.Update(resource, secret, name.Namespace) != nil {
		require.NoError(s.t, stored.Add(secret))
	}
	return testkit.Must(stored.Get(resource, name.Namespace, name.Name)).(*corev1.Secret)
}

func (s *secretServer) remove(name cache.ObjectName) {
	_ = s.kube.Tracker().Delete(corev1.SchemeGroupVersion.WithResource("secrets"), name.Namespace, name.Name) // It may be gone.
}

func passwordOf(secret *corev1.Secret) string { return string(secret.Data["password"]) }

type secretBodies struct {
	typedcorev1.SecretInterface
	server *secretServer
}

func (s *secretServer) bodiesIn(namespace string) secretBodies {
	return secretBodies{s.kube.CoreV1().Secrets(namespace), s}
}

func (b secretBodies) Get(ctx context.Context, name string, opts metav1.GetOptions) (*corev1.Secret, error) {
	b.server.gets.Add(1)
	secret, err := b.SecretInterface.Get(ctx, name, opts)
	if after := b.server.afterGet.Load(); after != nil && *after != nil {
		if err := (*after)(ctx); err != nil {
			return nil, err
		}
	}
	return secret, err
}

// secretMetadata is a metadata client over a fake clientset. Like that of
// controller-runtime, it passes its watches through watch.Filter.
type secretMetadata struct {
	metadata.ResourceInterface
	kube      *fake.Clientset
	namespace string
}

func (m secretMetadata) IsWatchListSemanticsUnSupported() bool { return true }

func (m secretMetadata) Namespace(namespace string) metadata.ResourceInterface {
	return secretMetadata{kube: m.kube, namespace: namespace}
}

func (m secretMetadata) List(ctx context.Context, opts metav1.ListOptions) (*metav1.PartialObjectMetadataList, error) {
	secrets, err := m.kube.CoreV1().Secrets(m.namespace).List(ctx, opts)
	if err != nil {
		return nil, err
	}
	list := &metav1.PartialObjectMetadataList{ListMeta: secrets.ListMeta}
	for _, secret := range secrets.Items {
		list.Items = append(list.Items, *meta.AsPartialObjectMetadata(&secret))
	}
	return list, nil
}

func (m secretMetadata) Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
	w, err := m.kube.CoreV1().Secrets(m.namespace).Watch(ctx, opts)
	if err != nil {
		return nil, err
	}
	return watch.Filter(w, func(event watch.Event) (watch.Event, bool) {
		if secret, ok := event.Object.(*corev1.Secret); ok {
			event.Object = meta.AsPartialObjectMetadata(secret)
		}
		return event, true
	}), nil
}
