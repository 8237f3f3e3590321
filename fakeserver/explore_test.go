package fakeserver_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/fakeserver"
	"github.com/ctrlsync/ctrlsync/internal/test/subprocess"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

// process is what a sync of a plain client-go controller can use.
type process struct {
	typedcorev1.CoreV1Interface
	caches informers.SharedInformerFactory
}

type syncFunc func(ctx context.Context, p process, input *corev1.ConfigMap) error

// controllerOf returns a controller that calls sync whenever the ConfigMap
// "input" or a Pod changes. Like many, it never stops its Event broadcaster.
func controllerOf(sync syncFunc) func(context.Context, *rest.Config) error {
	return func(ctx context.Context, config *rest.Config) error {
		klog.ErrorS(nil, "The controller starts")
		client := kubernetes.NewForConfigOrDie(config)
		broadcaster := record.NewBroadcaster()
		broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: client.CoreV1().Events("")})
		broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{}).Event(pod("controller"), corev1.EventTypeNormal, "Started", "")
		p := process{client.CoreV1(), informers.NewSharedInformerFactory(client, 24*time.Hour)}
		q := workqueue.NewTypedRateLimitingQueue(workqueue.DefaultTypedControllerRateLimiter[string]())
		defer q.ShutDown()
		wake := func(any) { q.Add("input") }
		handler := cache.ResourceEventHandlerFuncs{AddFunc: wake, DeleteFunc: wake, UpdateFunc: func(_, obj any) { wake(obj) }}
		inputs := p.caches.Core().V1().ConfigMaps()
		testkit.Must(inputs.Informer().AddEventHandler(handler))
		testkit.Must(p.caches.Core().V1().Pods().Informer().AddEventHandler(handler))
		p.caches.Start(ctx.Done())
		p.caches.WaitForCacheSync(ctx.Done())

		go wait.UntilWithContext(ctx, func(ctx context.Context) {
			for key, shutDown := q.Get(); !shutDown; key, shutDown = q.Get() {
				if input, err := inputs.Lister().ConfigMaps(ns).Get(key); err == nil && sync(ctx, p, input.DeepCopy()) != nil {
					q.AddRateLimited(key)
				}
				q.Done(key)
			}
		}, time.Second)
		<-ctx.Done()
		return nil
	}
}

func adminOf(s *fakeserver.Server) typedcorev1.CoreV1Interface {
	return typedcorev1.NewForConfigOrDie(s.AdminConfig())
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: ns, Name: name} }

// editInput creates the input, and changes it a minute later.
func editInput(t *testing.T, s *fakeserver.Server) {
	input := &corev1.ConfigMap{ObjectMeta: named("input"), Data: map[string]string{"text": "first"}}
	testkit.Must(adminOf(s).ConfigMaps(ns).Create(t.Context(), input, create))
	time.Sleep(time.Minute)
	testkit.Must(adminOf(s).ConfigMaps(ns).Patch(t.Context(), "input", types.MergePatchType, []byte(`{"data":{"text":"second"}}`), patch))
}

func scenarioOf(sync syncFunc, ignore ...string) fakeserver.Scenario {
	return fakeserver.Scenario{Run: controllerOf(sync), Script: editInput, Ignore: ignore, Seeds: 3}
}

func reportOf(t *testing.T, s fakeserver.Scenario, flags ...string) string {
	t.Helper()
	return subprocess.Failure(t, func(t *testing.T) { fakeserver.Explore(t, s) }, flags...)
}

// annotate sets an annotation of a Secret, which it creates if need be.
func (p process) annotate(ctx context.Context, name, key, value string) (changed bool, _ error) {
	secret, err := p.Secrets(ns).Get(ctx, name, get)
	if apierrors.IsNotFound(err) {
		secret = &corev1.Secret{ObjectMeta: named(name)}
		secret.Annotations = map[string]string{key: value}
		_, err = p.Secrets(ns).Create(ctx, secret, create)
		return true, err
	}
	if err != nil || secret.Annotations[key] == value {
		return false, err
	}
	metav1.SetMetaDataAnnotation(&secret.ObjectMeta, key, value)
	_, err = p.Secrets(ns).Update(ctx, secret, put)
	return true, err
}

// copyTwice has a bug if skips is true: it makes the second copy only just after the first.
func copyTwice(skips bool) syncFunc {
	return func(ctx context.Context, p process, input *corev1.ConfigMap) error {
		changed, err := p.annotate(ctx, "a", "example.com/text", input.Data["text"])
		if err == nil && (changed || !skips) {
			_, err = p.annotate(ctx, "b", "example.com/text", input.Data["text"])
		}
		return err
	}
}

// keepOnePod deletes any surplus, so its duplicates do not show in the end.
func keepOnePod(trustsCache bool) syncFunc {
	return func(ctx context.Context, p process, input *corev1.ConfigMap) error {
		cached := testkit.Must(p.caches.Core().V1().Pods().Lister().List(labels.Everything()))
		live, err := p.Pods(ns).List(ctx, list)
		switch {
		case err != nil:
		case len(live.Items) == 0 || trustsCache && len(cached) == 0:
			child := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web:1"}}}}
			child.GenerateName = "web-"
			child.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "ConfigMap", Name: input.Name, UID: input.UID}}
			_, err = p.Pods(ns).Create(ctx, child, create)
		case len(live.Items) > 1:
			err = p.Pods(ns).Delete(ctx, live.Items[0].Name, del)
		}
		return err
	}
}

// podScenario wakes the controller twice in a second, and in the end deletes the owner of its Pod.
func podScenario(trustsCache bool, ignore ...string) fakeserver.Scenario {
	s := scenarioOf(keepOnePod(trustsCache), ignore...)
	s.Script = func(t *testing.T, s *fakeserver.Server) {
		for _, name := range []string{"input", "other"} {
			testkit.Must(adminOf(s).ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named(name)}, create))
			time.Sleep(time.Second)
		}
		s.Settle()
		require.NoError(t, adminOf(s).ConfigMaps(ns).Delete(t.Context(), "input", del))
	}
	return s
}

func TestExploreReportsASkippedStepOnceAndHowToRepeatIt(t *testing.T) {
	report := reportOf(t, scenarioOf(copyTwice(true)))

	assert.Contains(t, report, "found 1 problem")
	assert.Regexp(t, `1\. When the controller crashes after its update of secrets shop/a, and in \d other runs?:\s+`+regexp.QuoteMeta(
		`secrets shop/b: metadata.annotations[example.com/text] is "first", but "second" in the calm runs`), report)
	assert.Regexp(t, `(?s)test +patch configmaps shop/input: data.text is "second"\n.*update secrets shop/a: .* <- CRASH\n.*starts again`+
		`.*in a calm run:\n.*update secrets shop/b`, report)
	assert.Contains(t, report, `Ignore: []string{"secrets:metadata.annotations[example.com/text]"}`)
	assert.Equal(t, 2, strings.Count(report, "--- FAIL"), "the test, and the run to repeat")
	assert.NotContains(t, report, "The controller starts")

	flag := regexp.MustCompile(`go test -run '(.*)'`).FindStringSubmatch(report)
	require.NotNil(t, flag)
	repeat := reportOf(t, scenarioOf(copyTwice(true)), "-test.run="+flag[1])
	assert.Contains(t, repeat, "1. When the controller crashes after its update of secrets shop/a:")
	assert.Equal(t, 2, strings.Count(repeat, "The controller starts"), "the log of this run alone")
}

func TestExploreFindsADuplicateThatWasDeletedAgain(t *testing.T) {
	report := reportOf(t, podScenario(true))

	assert.Regexp(t, `1. When watches of pods lag by 4s.*:\s+pods shop/web-\*: the controller created \d, but 1 in the calm runs`, report)
}

// nameThePod keeps one Pod for the input's text, and its name in a Secret. It has a
// bug if skips is true: it writes the name only just after creating the Pod.
func nameThePod(skips bool) syncFunc {
	return func(ctx context.Context, p process, input *corev1.ConfigMap) error {
		live, err := p.Pods(ns).List(ctx, list)
		if err != nil {
			return err
		}
		child := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: input.Data["text"]}}}}
		child.GenerateName = "web-"
		switch {
		case len(live.Items) == 0:
			child, err = p.Pods(ns).Create(ctx, child, create)
		case live.Items[0].Spec.Containers[0].Image != input.Data["text"]:
			return p.Pods(ns).Delete(ctx, live.Items[0].Name, del)
		case skips:
			return nil
		default:
			child = &live.Items[0]
		}
		if err == nil {
			_, err = p.annotate(ctx, "status", "pod", child.Name)
		}
		return err
	}
}

func TestExploreFindsTheNameOfADeletedChildInPlaceOfItsSuccessors(t *testing.T) {
	report := reportOf(t, scenarioOf(nameThePod(true)))

	assert.Contains(t, report, `secrets shop/status: metadata.annotations.pod is "web-*(deleted)", but "web-*" in the calm runs`)
}

func TestExploreReportsNumberedObjectsAsOneProblemAndTheirCauseFirst(t *testing.T) {
	// A lost reply makes it leave a mark, and then a copy with the next number.
	var copies atomic.Int32
	report := reportOf(t, scenarioOf(func(ctx context.Context, p process, input *corev1.ConfigMap) error {
		_, err := p.annotate(ctx, "a", "text", input.Data["text"])
		if apierrors.IsTimeout(err) {
			testkit.Must(p.annotate(ctx, "mark", "text", "same"))
			testkit.Must(p.annotate(ctx, fmt.Sprint("copy-", copies.Add(1)), "text", "same"))
		}
		return err
	}))

	assert.Contains(t, report, "found 1 problem")
	assert.Regexp(t, `and in 1 other run:\s+secrets shop/mark exists.*\s+secrets shop/copy-1 exists`, report)
}

func TestExploreComparesACustomResourceThatIsNamedLikeALease(t *testing.T) {
	s := scenarioOf(func(ctx context.Context, p process, input *corev1.ConfigMap) error {
		changed, err := p.annotate(ctx, "a", "text", input.Data["text"])
		if err != nil || !changed {
			return err
		}
		return p.RESTClient().Post().AbsPath("/apis/example.com/v1/namespaces", ns, "leases").
			Body(testkit.Must(gadget(input.Data["text"], "{}").MarshalJSON())).Do(ctx).Error()
	})
	s.Server.CRDs = []string{folderWith(t, "leases.yaml", strings.ReplaceAll(gadgetsYAML(), "gadgets", "leases"))}

	assert.Contains(t, reportOf(t, s), "leases shop/first is missing")
}

func TestExplorePassesARightController(t *testing.T) {
	neverReturns := scenarioOf(copyTwice(false))
	neverReturns.Run = func(ctx context.Context, config *rest.Config) error {
		_ = controllerOf(copyTwice(false))(ctx, config)
		select {}
	}
	once := func(value func(input *corev1.ConfigMap) string) fakeserver.Scenario {
		return scenarioOf(func(ctx context.Context, p process, input *corev1.ConfigMap) error {
			if _, err := p.Secrets(ns).Get(ctx, input.Data["text"], get); err == nil {
				return nil
			}
			_, err := p.annotate(ctx, input.Data["text"], "value", value(input))
			return err
		})
	}
	exitsAtStart := scenarioOf(copyTwice(false))
	exitsAtStart.Run = func(ctx context.Context, config *rest.Config) error {
		if _, err := (process{CoreV1Interface: typedcorev1.NewForConfigOrDie(config)}).annotate(ctx, "setup", "done", "true"); err != nil {
			return errors.New("set up: " + err.Error())
		}
		return controllerOf(copyTwice(false))(ctx, config)
	}
	beating := func(value func() string, ignore ...string) fakeserver.Scenario {
		s := scenarioOf(copyTwice(false), ignore...)
		s.Run = func(ctx context.Context, config *rest.Config) error {
			p := process{CoreV1Interface: typedcorev1.NewForConfigOrDie(config)}
			wait.UntilWithContext(ctx, func(ctx context.Context) { _, _ = p.annotate(ctx, "pulse", "beat", value()) }, time.Minute)
			return nil
		}
		return s
	}
	spreads := scenarioOf(copyTwice(false))
	spreads.Run = func(ctx context.Context, config *rest.Config) error {
		if _, err := typedcorev1.NewForConfigOrDie(config).Secrets(ns).Get(ctx, "a", get); err == nil {
			time.Sleep(2 * time.Hour)
		}
		return controllerOf(copyTwice(false))(ctx, config)
	}
	var calls atomic.Int32
	for name, s := range map[string]fakeserver.Scenario{
		"that names a child which it replaces":          scenarioOf(nameThePod(false)),
		"that syncs two hours after a restart":          spreads,
		"whose steps do not rely on each other":         scenarioOf(copyTwice(false)),
		"that replaces a child until it sees its owner": podScenario(false),
		"whose Run never returns":                       neverReturns,
		"that exits if a write fails as it starts":      exitsAtStart,
		"with a heartbeat":                              beating(func() string { return time.Now().Format(time.RFC3339) }),
		"with an ignored counter":                       beating(rand.Text, "secrets:metadata.annotations.beat"),
		"with a random password":                        once(func(*corev1.ConfigMap) string { return rand.Text() }),
		"with a Unix time":                              once(func(*corev1.ConfigMap) string { return fmt.Sprint(time.Now().Unix()) }),
		"with a copy of a resourceVersion":              once(func(input *corev1.ConfigMap) string { return input.ResourceVersion }),
		"with a value on which three calm runs agree":   once(func(*corev1.ConfigMap) string { return fmt.Sprint(calls.Add(1)%9 == 8) }),
		"whose bug is in an ignored field":              scenarioOf(copyTwice(true), "secrets:metadata.annotations[example.com/text]"),
		"whose duplicates are of an ignored resource":   podScenario(true, "pods"),
	} {
		t.Run(name, func(t *testing.T) { fakeserver.Explore(t, s) })
	}
}

func TestACrashedControllerWritesNothingAsItShutsDown(t *testing.T) {
	s := scenarioOf(copyTwice(false))
	s.Run = func(ctx context.Context, config *rest.Config) error {
		err := controllerOf(copyTwice(false))(ctx, config)
		_, _ = process{CoreV1Interface: typedcorev1.NewForConfigOrDie(config)}.annotate(context.WithoutCancel(ctx), "farewell", "done", "true")
		return err
	}
	s.Check = func(t *testing.T, s *fakeserver.Server) {
		_, err := adminOf(s).Secrets(ns).Get(t.Context(), "farewell", get)
		assert.True(t, apierrors.IsNotFound(err), err)
	}
	fakeserver.Explore(t, s)
}

func TestExploreTriesEachFaultAtEachWrite(t *testing.T) {
	var runs []string
	var lives atomic.Int32
	s := scenarioOf(copyTwice(false))
	s.Run = func(ctx context.Context, config *rest.Config) error {
		lives.Add(1)
		return controllerOf(copyTwice(false))(ctx, config)
	}
	s.Check = func(t *testing.T, _ *fakeserver.Server) {
		_, name, _ := strings.Cut(t.Name(), "/")
		runs = append(runs, name)
	}
	fakeserver.Explore(t, s)

	assert.Equal(t, strings.Fields(`calm_1 calm_2 calm_3
		crash_after_create_secrets_shop_a crash_after_create_secrets_shop_b crash_after_update_secrets_shop_a crash_after_update_secrets_shop_b
		lost_reply_to_create_secrets_shop_a lost_reply_to_create_secrets_shop_b lost_reply_to_update_secrets_shop_a lost_reply_to_update_secrets_shop_b
		lag_of_configmaps disturb_0 disturb_1 disturb_2`), runs)
	assert.EqualValues(t, len(runs)+4, lives.Load(), "one more for each crash")
}

func TestExploreIsSkippedAndDoesNotPassIfARunIsSkipped(t *testing.T) {
	s := scenarioOf(copyTwice(true))
	s.Script = func(t *testing.T, s *fakeserver.Server) {
		if strings.Contains(t.Name(), "crash") {
			t.SkipNow()
		}
		editInput(t, s)
	}
	var explored *testing.T
	t.Run("explore", func(t *testing.T) {
		explored = t
		fakeserver.Explore(t, s)
	})

	assert.True(t, explored.Skipped())
}

func TestExploreSaysWhatIsWrong(t *testing.T) {
	right := scenarioOf(copyTwice(false))
	with := func(change func(*fakeserver.Scenario)) fakeserver.Scenario {
		s := right
		change(&s)
		return s
	}
	running := func(run func(context.Context) error) fakeserver.Scenario {
		return with(func(s *fakeserver.Scenario) {
			s.Run = func(ctx context.Context, _ *rest.Config) error { return run(ctx) }
		})
	}
	sleepy := func(sync syncFunc) fakeserver.Scenario {
		s := scenarioOf(sync)
		s.Script = func(t *testing.T, s *fakeserver.Server) {
			editInput(t, s)
			time.Sleep(24 * time.Hour)
			t.Error("the run went on")
		}
		return s
	}
	tests := []struct {
		name     string
		scenario fakeserver.Scenario
		want     string
	}{
		{"no Run", fakeserver.Scenario{}, `Scenario.Run is nil`},
		{"negative Seeds", with(func(s *fakeserver.Scenario) { s.Seeds = -1 }), `Scenario.Seeds is -1`},
		{"a kind in Ignore", scenarioOf(copyTwice(false), "Secret:data"), `Ignore has "Secret:data", but the server has no resource "Secret"`},
		{"no path in Ignore", scenarioOf(copyTwice(false), "secrets:"), `Ignore has "secrets:"; use "RESOURCE" or`},
		{"a missing CRD", with(func(s *fakeserver.Scenario) { s.Server.CRDs = []string{"no-such-folder"} }), `no-such-folder`},
		{"an early error", running(func(context.Context) error { return errors.New("no licence") }), `Run returned early: no licence`},
		{"an early nil", running(func(context.Context) error { return nil }), `Run returned nil before its context ended`},
		{"a panic in Run", running(func(context.Context) error { panic("no flags") }), `Run panicked: no flags\s+in .*explore_test.go:\d+`},
		{"an unused config", running(func(ctx context.Context) error { <-ctx.Done(); return nil }), `made no request`},
		{"a controller that does nothing", scenarioOf(func(context.Context, process, *corev1.ConfigMap) error { return nil }), `changed no object`},
		{"a controller that waits for a CRD", scenarioOf(func(ctx context.Context, p process, _ *corev1.ConfigMap) error {
			return p.RESTClient().Get().AbsPath("/apis/example.com/v1/gadgets").Do(ctx).Error()
		}), `(?s)changed no object.*asked for gadgets.example.com`},
		// This relies on the name of the function behind HandleCrash, which upstream does not document.
		{"a panic in a worker", scenarioOf(func(ctx context.Context, p process, _ *corev1.ConfigMap) error {
			defer utilruntime.HandleCrash()
			_, err := p.annotate(ctx, "a", "text", "same")
			if apierrors.IsTimeout(err) {
				panic("unexpected timeout")
			}
			return err
		}), `loses the reply to its create of secrets shop/a:\s+The controller panicked: unexpected timeout\s+in .*explore_test.go:\d+`},
		{"a loop of changes", sleepy(func(ctx context.Context, p process, input *corev1.ConfigMap) error {
			input.Data["seen"] = input.ResourceVersion
			_, err := p.ConfigMaps(ns).Update(ctx, input, put)
			return err
		}), `does not settle: configmaps shop/input changed 1000 times, lately in data.seen`},
		{"a loop of creations", sleepy(func(ctx context.Context, p process, _ *corev1.ConfigMap) error {
			_, err := p.ConfigMaps(ns).Create(ctx, &corev1.ConfigMap{ObjectMeta: named(strings.ToLower(rand.Text()))}, create)
			return err
		}), `does not settle: it created 1000 configmaps`},
		{"a failing Check", with(func(s *fakeserver.Scenario) {
			s.Check = func(t *testing.T, _ *fakeserver.Server) {
				if !strings.Contains(t.Name(), "calm") {
					t.Fatal("not as I like it")
				}
			}
		}), `(?s)in 4 runs, and stopped there.*crashes after its create of secrets shop/a:\s+Check failed`},
		{"a Script that does not wait", with(func(s *fakeserver.Scenario) {
			s.Script = func(t *testing.T, s *fakeserver.Server) {
				editInput(t, s)
				time.Sleep(time.Second)
				if testkit.Must(adminOf(s).Secrets(ns).Get(t.Context(), "b", get)).Annotations["example.com/text"] != "second" {
					t.Fatal("not yet")
				}
			}
		}), `Script failed, .* sleep for a few minutes`},
		{"a Script that waits for ever", with(func(s *fakeserver.Scenario) {
			s.Run = func(ctx context.Context, _ *rest.Config) error { <-ctx.Done(); return nil }
			s.Script = func(*testing.T, *fakeserver.Server) { select {} }
		}), `waits for something that never happens`},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			report := reportOf(t, tt.scenario)

			assert.Regexp(t, tt.want, report)
			assert.NotContains(t, report, "the run went on")
			assert.Less(t, strings.Count(report, "\n"), 30)
		})
	}
}

// The end of a run cancels its test's context and closes its watches, which wakes such a script.
func TestAProblemIsReportedWhileTheScriptWaitsForTheController(t *testing.T) {
	poll := func(t *testing.T, s *fakeserver.Server) error {
		return wait.PollUntilContextTimeout(t.Context(), time.Second, time.Hour, false, func(ctx context.Context) (bool, error) {
			_, err := adminOf(s).Secrets(ns).Get(ctx, "a", get)
			return err == nil, nil
		})
	}
	for name, await := range map[string]func(*testing.T, *fakeserver.Server){
		"by polling":                        func(t *testing.T, s *fakeserver.Server) { require.NoError(t, poll(t, s)) },
		"by polling, and panics on failure": func(t *testing.T, s *fakeserver.Server) { testkit.Must(0, poll(t, s)) },
		"on a watch": func(t *testing.T, s *fakeserver.Server) {
			_, open := <-testkit.Must(adminOf(s).Secrets(ns).Watch(context.Background(), list)).ResultChan()
			require.True(t, open)
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := scenarioOf(func(context.Context, process, *corev1.ConfigMap) error {
				defer utilruntime.HandleCrash()
				panic("no licence")
			})
			s.Script = func(t *testing.T, s *fakeserver.Server) {
				testkit.Must(adminOf(s).ConfigMaps(ns).Create(t.Context(), &corev1.ConfigMap{ObjectMeta: named("input")}, create))
				await(t, s)
			}

			assert.Contains(t, reportOf(t, s), "The controller panicked: no licence")
		})
	}
}

func TestAReportOfManyProblemsFitsOnTwoScreens(t *testing.T) {
	report := reportOf(t, scenarioOf(func(ctx context.Context, p process, input *corev1.ConfigMap) error {
		for i := range 8 {
			changed, err := p.annotate(ctx, fmt.Sprint("a", i), "text", input.Data["text"])
			for j := 0; changed && err == nil && j < max(1, 6-5*i); j++ {
				_, err = p.annotate(ctx, fmt.Sprintf("b%d-%d", i, j), "text", input.Data["text"])
			}
			if err != nil {
				return err
			}
		}
		return nil
	}))

	assert.Contains(t, report, "will show once these are mended")
	assert.Less(t, strings.Count(report, "\n"), 100)
}
