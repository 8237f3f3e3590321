package crdupgrade

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/schemadefaults/templatehash"
)

// web returns a template to which the API server adds many defaults.
func web(image string) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{
			Name: "web", Image: image, Ports: []corev1.ContainerPort{{ContainerPort: 80}},
			ReadinessProbe: &corev1.Probe{ProbeHandler: corev1.ProbeHandler{HTTPGet: &corev1.HTTPGetAction{Port: intstr.FromInt32(80)}}},
		}}},
	}
}

// watchedDeployment is a client that remembers every version of one Deployment, so
// that a test can show them to the recipe as a lagging watch would.
type watchedDeployment struct {
	appsclient.DeploymentInterface
	versions []*appsv1.Deployment
	shown    int // This is the index of the version that the cache has.
	requests int
	failAt   int // The request with this number fails without being sent.
}

// oldDeployment creates a Deployment as a release with a hash of its own did.
func oldDeployment(t *testing.T) *watchedDeployment {
	t.Helper()
	template := web("web:1")
	template.Labels["old-hash"], template.Annotations = "5d8f7c", map[string]string{"old-hash": "5d8f7c"}
	client := builtIn.AppsV1().Deployments("default")
	created, err := client.Create(t.Context(), &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "web-"},
		Spec:       appsv1.DeploymentSpec{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "web"}}, Template: template},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	return &watchedDeployment{DeploymentInterface: client, versions: []*appsv1.Deployment{created}}
}

var errCutOff = errors.New("cut off")

func (w *watchedDeployment) Update(ctx context.Context, d *appsv1.Deployment, opts metav1.UpdateOptions) (*appsv1.Deployment, error) {
	if w.requests++; w.requests == w.failAt {
		return nil, errCutOff
	}
	stored, err := w.DeploymentInterface.Update(ctx, d, opts)
	if err == nil && stored.ResourceVersion != w.latest().ResourceVersion {
		w.versions = append(w.versions, stored.DeepCopy())
	}
	return stored, err
}

func (w *watchedDeployment) latest() *appsv1.Deployment { return w.versions[len(w.versions)-1] }

func (w *watchedDeployment) edit(t *testing.T, change func(*corev1.PodTemplateSpec)) {
	t.Helper()
	edited := w.latest().DeepCopy()
	change(&edited.Spec.Template)
	_, err := w.Update(t.Context(), edited, metav1.UpdateOptions{})
	require.NoError(t, err)
}

// sync runs the recipe twice on each version that the cache goes through, and returns
// how often the template changed meanwhile. Each change would restart the pods.
func (w *watchedDeployment) sync(t *testing.T, want corev1.PodTemplateSpec) (rollouts int) {
	t.Helper()
	first := len(w.versions)
	for ; w.shown < len(w.versions); w.shown++ {
		require.Less(t, len(w.versions), first+10, "the recipe keeps writing")
		for range 2 {
			if err := syncTemplate(t.Context(), w, w.versions[w.shown], want); !apierrors.IsConflict(err) && !errors.Is(err, errCutOff) {
				require.NoError(t, err)
			}
		}
	}
	w.shown--
	for i := first; i < len(w.versions); i++ {
		if !assert.ObjectsAreEqual(w.versions[i-1].Spec.Template, w.versions[i].Spec.Template) {
			rollouts++
		}
	}
	requests := w.requests
	require.NoError(t, syncTemplate(t.Context(), w, w.latest(), want))
	assert.Equal(t, requests, w.requests, "a sync with nothing to do sends nothing")
	return rollouts
}

func TestMovingToTemplatehashRestartsNothing(t *testing.T) {
	for failAt := range 3 {
		t.Run(fmt.Sprint("with a failure of request ", failAt), func(t *testing.T) {
			child := oldDeployment(t)
			child.failAt = failAt

			assert.Zero(t, child.sync(t, web("web:1")))

			assert.Equal(t, 1, child.sync(t, web("web:2")))
			assert.Equal(t, "web:2", child.latest().Spec.Template.Spec.Containers[0].Image)
			assert.Equal(t, web("").ObjectMeta, child.latest().Spec.Template.ObjectMeta, "the old hash goes with the next real change")
		})
	}
}

func TestAChangeDuringTheMoveToTemplatehashIsNotLost(t *testing.T) {
	child := oldDeployment(t)

	assert.Equal(t, 1, child.sync(t, web("web:2")))

	assert.Equal(t, "web:2", child.latest().Spec.Template.Spec.Containers[0].Image)
}

func TestAnEditOfAChildByHandIsPutBack(t *testing.T) {
	child := oldDeployment(t)
	child.sync(t, web("web:1"))
	want := child.latest().Spec.Template
	for name, edit := range map[string]func(*corev1.PodTemplateSpec){
		"the image":      func(p *corev1.PodTemplateSpec) { p.Spec.Containers[0].Image = "web:debug" },
		"an added field": func(p *corev1.PodTemplateSpec) { p.Spec.Containers[0].Args = []string{"-v"} },
		"a removed one":  func(p *corev1.PodTemplateSpec) { p.Spec.Containers[0].ReadinessProbe = nil },
	} {
		child.edit(t, edit)

		assert.Equal(t, 1, child.sync(t, web("web:1")), name)
		assert.Equal(t, want, child.latest().Spec.Template, name)
	}

	child.edit(t, func(p *corev1.PodTemplateSpec) { p.Annotations["kubectl.kubernetes.io/restartedAt"] = "now" })
	assert.Zero(t, child.sync(t, web("web:1")), "kubectl rollout restart restarts the pods only once")
}

func TestAChangeThatIsTakenBackBeforeItIsRecordedLeavesNoTrace(t *testing.T) {
	child := oldDeployment(t)
	child.sync(t, web("web:1"))
	changed := web("web:2")
	changed.Labels["canary"] = "true"
	child.failAt = child.requests + 2
	_ = syncTemplate(t.Context(), child, child.latest(), changed)

	child.sync(t, web("web:1"))

	assert.Equal(t, "web:1", child.latest().Spec.Template.Spec.Containers[0].Image)
	assert.NotContains(t, child.latest().Spec.Template.Labels, "canary")
}

func TestAPodIsReplacedOnlyIfItsTemplateOrItsImageHasChanged(t *testing.T) {
	client := builtIn.CoreV1().Pods("default")
	create := func(annotations map[string]string) *corev1.Pod {
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{GenerateName: "web-", Annotations: annotations}, Spec: web("web:1").Spec}
		return testkit.Must(client.Create(t.Context(), pod, metav1.CreateOptions{}))
	}
	isCurrent := func(pod *corev1.Pod, image string, rolledOut bool) bool {
		return testkit.Must(podIsCurrent(t.Context(), client, pod, web(image), rolledOut))
	}
	old := create(map[string]string{"old-hash": "5d8f7c"})
	made := create(map[string]string{wantedHash: testkit.Must(templatehash.Of(web("web:1")))})

	assert.False(t, isCurrent(old, "web:2", false), "the template changed while the operator was being upgraded")
	assert.True(t, isCurrent(old, "web:1", true))
	assert.True(t, isCurrent(made, "web:1", false))

	for _, stale := range []*corev1.Pod{old, made} {
		current, err := podIsCurrent(t.Context(), client, stale, web("web:1"), true)
		assert.True(t, current, "with a cache that lags")
		assert.True(t, apierrors.IsConflict(err), "%v", err)

		pod := testkit.Must(client.Get(t.Context(), stale.Name, metav1.GetOptions{}))
		assert.True(t, isCurrent(pod, "web:1", false))
		assert.False(t, isCurrent(pod, "web:2", true))
		pod.Spec.Containers[0].Image = "web:debug"
		assert.False(t, isCurrent(testkit.Must(client.Update(t.Context(), pod, metav1.UpdateOptions{})), "web:1", true), "an edit by hand")
	}
}
