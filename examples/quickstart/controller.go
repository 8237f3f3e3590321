package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"text/template"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/informer"
	"github.com/ctrlsync/ctrlsync/queue"
	"github.com/ctrlsync/ctrlsync/typemeta"
	"github.com/ctrlsync/ctrlsync/update"
)

// The controller syncs the ConfigMaps that have this label. It fills in their
// "template" from the Secret that "secret" names, and keeps the result in a
// child Secret called NAME-rendered.
const renderLabel = "example.com/render"

var primaryKind = schema.GroupKind{Kind: "ConfigMap"}

type controller struct {
	client       kubernetes.Interface
	factory      *informer.Factory
	queue        *queue.Queue[cache.ObjectName]
	policy       *update.Policy[cache.ObjectName]
	kinds        *typemeta.Filler
	configMaps   corelisters.ConfigMapLister
	secrets      corelisters.SecretLister
	secretWrites *queue.Writes[cache.ObjectName]
}

// newController returns a controller whose restart is spread over window.
func newController(client kubernetes.Interface, recorder update.Recorder, window time.Duration) (*controller, error) {
	c := &controller{client: client, kinds: typemeta.New(scheme.Scheme)}
	var err error
	if c.policy, err = update.NewPolicy[cache.ObjectName](update.Options{Recorder: recorder, SyncTimeout: time.Minute}); err != nil {
		return nil, err
	}
	c.factory, err = informer.NewFactory(scheme.Scheme, informer.Options{
		Resync:    informer.Resync{Kinds: map[schema.GroupKind]time.Duration{primaryKind: 10 * time.Minute}},
		Kinds:     map[schema.GroupKind]informer.KindOptions{primaryKind: {Labels: labels.Set{renderLabel: "true"}.AsSelector()}},
		Transform: informer.Chain(informer.StripManagedFields, c.kinds.Transform),
	})
	if err != nil {
		return nil, err
	}
	c.queue = queue.New[cache.ObjectName](nil, queue.Config{Name: "render"})
	if err := c.watch(window); err != nil {
		c.queue.ShutDown()
		return nil, err
	}
	return c, nil
}

func (c *controller) watch(window time.Duration) error {
	configMaps, err := informer.For(c.factory, c.client.CoreV1().ConfigMaps)
	if err != nil {
		return err
	}
	secrets, err := informer.For(c.factory, c.client.CoreV1().Secrets)
	if err != nil {
		return err
	}
	c.configMaps = corelisters.NewConfigMapLister(configMaps.GetIndexer())
	c.secrets = corelisters.NewSecretLister(secrets.GetIndexer())
	// Syncs write Secrets and read them back, so each must wait for the cache.
	if c.secretWrites, err = c.queue.Track(secrets); err != nil {
		return err
	}

	if err := configMaps.AddIndexers(cache.Indexers{"secret": func(obj any) ([]string, error) {
		cm := obj.(*corev1.ConfigMap)
		return []string{cm.Namespace + "/" + cm.Data["secret"]}, nil
	}}); err != nil {
		return err
	}
	usersOf, err := queue.Referrers(configMaps.GetIndexer(), "secret")
	if err != nil {
		return err
	}
	enqueuer, err := queue.NewEnqueuer(c.queue, queue.ByName, queue.Options{
		Window: window,
		// A ConfigMap has no status to say that it is up to date, so let all wait,
		// even one that was edited while the controller was down.
		// A custom resource with status.observedGeneration needs no such line.
		Settled: func(metav1.Object) bool { return true },
	})
	if err != nil {
		return err
	}
	_, primaryErr := configMaps.AddEventHandler(enqueuer)
	_, childErr := secrets.AddEventHandler(enqueuer.Related(queue.Owner(primaryKind), queue.RelatedOptions{}))
	_, sourceErr := secrets.AddEventHandler(enqueuer.Related(usersOf, queue.RelatedOptions{}))
	return errors.Join(primaryErr, childErr, sourceErr)
}

// start fills the caches. The caller must call stop.
func (c *controller) start(ctx context.Context) error {
	c.factory.Start(ctx)
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	return c.factory.WaitForSync(ctx)
}

func (c *controller) stop() {
	c.factory.Shutdown()
	c.queue.ShutDown()
}

// run syncs until ctx ends.
func (c *controller) run(ctx context.Context) error {
	defer c.stop()
	if err := c.start(ctx); err != nil {
		return err
	}
	return c.policy.Run(ctx, c.queue, 2, c.sync)
}

func (c *controller) sync(ctx context.Context, key cache.ObjectName) update.Status {
	cm, err := c.configMaps.ConfigMaps(key.Namespace).Get(key.Name)
	if apierrors.IsNotFound(err) {
		return update.Noop("deleted") // the garbage collector takes the child
	}
	if err != nil {
		return update.FromError(err)
	}
	return c.render(ctx, cm).For(cm)
}

func (c *controller) render(ctx context.Context, cm *corev1.ConfigMap) update.Status {
	tmpl, err := template.New(cm.Name).Option("missingkey=error").Parse(cm.Data["template"])
	if err != nil {
		return update.Fatal(err)
	}
	source, err := c.secrets.Secrets(cm.Namespace).Get(cm.Data["secret"])
	if err != nil {
		return update.Incomplete(err)
	}
	values := map[string]string{}
	for name, value := range source.Data {
		values[name] = string(value)
	}
	var text strings.Builder
	if err := tmpl.Execute(&text, values); err != nil {
		return update.Incomplete(err) // the Secret lacks a key
	}
	return c.writeChild(ctx, cm, text.String())
}

func (c *controller) writeChild(ctx context.Context, cm *corev1.ConfigMap, text string) update.Status {
	want := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: cm.Namespace, Name: cm.Name + "-rendered"},
		Data:       map[string][]byte{"text": []byte(text)},
	}
	// On OpenShift the new reference needs permission to update configmaps/finalizers.
	if err := c.kinds.SetController(cm, want); err != nil {
		return update.FromError(err)
	}

	api := c.client.CoreV1().Secrets(cm.Namespace)
	child, err := c.secrets.Secrets(cm.Namespace).Get(want.Name)
	switch {
	case err != nil: // a lister's only error is NotFound
		child, err = api.Create(ctx, want, metav1.CreateOptions{})
	case !metav1.IsControlledBy(child, cm):
		return update.Incomplete(fmt.Errorf("secret %s belongs to someone else", want.Name))
	case string(child.Data["text"]) == text:
		return update.Noop("up to date")
	default:
		child = child.DeepCopy()
		child.Data = want.Data
		child, err = api.Update(ctx, child, metav1.UpdateOptions{})
	}
	c.secretWrites.Wrote(cache.MetaObjectToName(cm), child, err)
	if apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return update.FromError(err).Quiet() // The cache should soon show why; if not, this is reported.
	}
	if err != nil {
		return update.FromError(err)
	}
	return update.Success("wrote " + want.Name)
}
