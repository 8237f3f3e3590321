package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"

	"github.com/ctrlsync/ctrlsync/fakeserver"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	m.Run()
}

type cluster struct {
	*fakeserver.Server
	t      *testing.T
	client *fake.Clientset
}

func newCluster(t *testing.T, objects ...runtime.Object) cluster {
	client := fake.NewSimpleClientset(objects...) // tracking managed fields is slow, and beside the point
	return cluster{fakeserver.Serve(t, client), t, client}
}

// start calls run in the background. The function that it returns cancels run,
// and waits for its result.
func (c cluster) start(run func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(c.t.Context())
	result := make(chan error, 1)
	go func() { result <- run(ctx) }()
	stop = sync.OnceValue(func() error {
		cancel()
		return <-result
	})
	c.t.Cleanup(func() { _ = stop() }) // a test that wants the result has asked already
	return stop
}

func (c cluster) replica(name string) replica {
	return replica{client: c.client, leases: c.client.CoordinationV1(), identity: name, namespace: demoNamespace, shards: demoShards, window: time.Minute}
}

func (c cluster) startShard(shard string) {
	c.start(func(ctx context.Context) error { return runController(ctx, c.client, demoNamespace, shard, 0) })
	time.Sleep(time.Second)
}

func (c cluster) holders() (holders []string) {
	shards, err := readShards(c.t.Context(), c.client)
	require.NoError(c.t, err)
	for _, s := range shards {
		holders = append(holders, s.holder)
	}
	return holders
}

// persist tries a write until Disturb lets it through.
func (c cluster) persist(write func() error) {
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	require.NoError(c.t, retry.OnError(backoff, func(error) bool { return true }, write))
}

func (c cluster) edit(name string, shard int, text string) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%d"}},"data":{"text":%q}}`, shardLabel, shard, text)
	c.persist(func() error {
		_, err := c.client.CoreV1().ConfigMaps(demoNamespace).Patch(c.t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{})
		return err
	})
}

func (c cluster) delete(name string) {
	c.persist(func() error {
		return c.client.CoreV1().ConfigMaps(demoNamespace).Delete(c.t.Context(), name, metav1.DeleteOptions{})
	})
}

func (c cluster) secrets() map[string]corev1.Secret {
	list, err := c.client.CoreV1().Secrets(demoNamespace).List(c.t.Context(), metav1.ListOptions{})
	require.NoError(c.t, err)
	secrets := map[string]corev1.Secret{}
	for _, secret := range list.Items {
		secrets[secret.Name] = secret
	}
	return secrets
}

func TestShardsEndRightAfterMovesDeletionsAndATakeover(t *testing.T) {
	const objects, deleted = 12, 3
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var configMaps []runtime.Object
				for i := range objects {
					configMaps = append(configMaps, configMap(strconv.Itoa(i), i%demoShards))
				}
				c, stop := newCluster(t, configMaps...), map[string]func() error{}
				c.Disturb(seed)
				for _, name := range []string{"a", "b", "c", "d"} {
					stop[name] = c.start(c.replica(name).run)
				}
				time.Sleep(time.Minute)
				before := c.secrets()
				require.Len(t, before, objects)

				random := rand.New(rand.NewPCG(seed, 0))
				for step := range 60 {
					c.edit(strconv.Itoa(random.IntN(objects)), random.IntN(demoShards), fmt.Sprint("edit ", step))
					time.Sleep(time.Duration(random.IntN(2000)) * time.Millisecond)
					if step == 30 {
						holder := c.holders()[0]
						require.NoError(t, stop[holder]())
						delete(stop, holder)
					}
				}
				for i := range deleted {
					c.edit(strconv.Itoa(i), random.IntN(demoShards), "about to go")
					c.delete(strconv.Itoa(i))
				}
				c.Settle()

				left, err := c.client.CoreV1().ConfigMaps(demoNamespace).List(t.Context(), metav1.ListOptions{})
				require.NoError(t, err)
				require.Len(t, left.Items, objects-deleted)
				after := c.secrets()
				assert.Len(t, after, objects-deleted)
				for _, cm := range left.Items {
					assert.Equal(t, before[cm.Name].UID, after[cm.Name].UID, "no shard has deleted the Secret")
					assert.Equal(t, cm.Labels, after[cm.Name].Labels)
					assert.Equal(t, cm.Data["text"], string(after[cm.Name].Data["text"]))
				}
				assert.ElementsMatch(t, slices.Collect(maps.Keys(stop)), c.holders())
			})
		})
	}
}

func TestAShardWhoseCacheIsBehindDoesNotTakeTheChildBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, configMap("web", 0))
		c.startShard("0")
		require.Len(t, c.secrets(), 1)
		c.Lag("configmaps", time.Minute)
		c.Lag("secrets", time.Second) // so that time would pass during a fight over the child
		c.edit("web", 1, "moved")
		c.client.ClearActions()

		c.startShard("1") // its list shows the move, which shard 0 has yet to see
		c.Settle()

		assert.Equal(t, "moved", string(c.secrets()["web"].Data["text"]))
		updates := slices.DeleteFunc(c.client.Actions(), func(a clienttesting.Action) bool { return !a.Matches("update", "secrets") })
		assert.Len(t, updates, 1)
	})
}

func TestSomeoneElsesSecretIsLeftAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCluster(t, configMap("web", 0), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: demoNamespace, Name: "web"}})
		before := c.secrets()
		c.startShard("0")
		time.Sleep(time.Minute)
		c.delete("web")
		c.Settle()

		assert.Equal(t, before, c.secrets())
		_, err := c.client.CoreV1().ConfigMaps(demoNamespace).Get(t.Context(), "web", metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err))
	})
}

func TestAReplicaThatCannotRenewStopsBeforeAnotherStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c, cutOff := newCluster(t), &atomic.Bool{}
		c.client.PrependReactor("update", "leases", func(a clienttesting.Action) (bool, runtime.Object, error) {
			holder := *a.(clienttesting.UpdateAction).GetObject().(*coordinationv1.Lease).Spec.HolderIdentity
			return cutOff.Load() && holder != "standby", nil, apierrors.NewServiceUnavailable("cut off")
		})
		first, standby := c.replica("first"), c.replica("standby")
		first.shards, standby.shards = 1, 1
		result := make(chan error)
		go func() { result <- first.run(t.Context()) }()
		synctest.Wait()
		c.start(standby.run)

		time.Sleep(time.Minute)
		cutOff.Store(true)

		require.ErrorIs(t, <-result, errLeaseLost)
		assert.Equal(t, "first", c.holders()[0])
		time.Sleep(leaseDuration)
		assert.Equal(t, "standby", c.holders()[0])
	})
}

func TestTheDemonstration(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		require.NoError(t, demonstrate(t.Context(), &out))

		assert.Regexp(t, `takes over\.
  shard 0  replica-\d  mail
  shard 1  replica-\d  cart, news, pay
  shard 2  standby    search, web
$`, out.String())
	})
}

func TestBadFlagsAreNamed(t *testing.T) {
	for want, r := range map[string]replica{
		"-shards is 0":        {namespace: "shop"},
		"-window is -1s":      {namespace: "shop", shards: 1, window: -time.Second},
		"-namespace is empty": {shards: 1},
		"no-such-file":        {namespace: "shop", shards: 1},
	} {
		assert.ErrorContains(t, runOnCluster(t.Context(), "no-such-file", r), want)
	}
}
