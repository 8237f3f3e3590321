package e2e_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ctrlsync/ctrlsync/internal/test/e2e/cluster"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
)

const (
	shardCount  = 3
	perShard    = 30
	shardWindow = 6 * time.Second
	shardLabel  = "example.com/shard"
)

// shardedFleet is a namespace of ConfigMaps, and the replicas that serve it.
type shardedFleet struct {
	program, namespace string
	replicas           []*shardReplica
}

func namesInShard(shard int) (names []string) {
	for i := range perShard {
		names = append(names, testkit.Name(shard*perShard+i))
	}
	return names
}

func distinctNames(syncs []loggedLine) []string {
	names := sets.New[string]()
	for _, sync := range syncs {
		names.Insert(sync.text)
	}
	return sets.List(names)
}

func (f *shardedFleet) start(t *testing.T) *shardReplica {
	r := startShardReplica(t, f.program, "-namespace", f.namespace, "-shards", strconv.Itoa(shardCount), "-window", shardWindow.String())
	f.replicas = append(f.replicas, r)
	return r
}

// servingLines returns the line in which r says what it has cached of the shard, if it has.
func servingLines(r *shardReplica, shard int) []loggedLine {
	return r.logged(fmt.Sprintf(`"Serving" shard="%d" (.*)`, shard))
}

// holder waits for a replica other than former to serve the shard.
func (f *shardedFleet) holder(t *testing.T, shard int, former *shardReplica) (holder *shardReplica) {
	eventually(t, func(t *assert.CollectT) {
		i := slices.IndexFunc(f.replicas, func(r *shardReplica) bool { return r != former && len(servingLines(r, shard)) > 0 })
		require.GreaterOrEqual(t, i, 0)
		holder = f.replicas[i]
	})
	return holder
}

func (f *shardedFleet) leaseOf(t *testing.T, shard int) coordinationv1.LeaseSpec {
	return testkit.Must(server.Admin().CoordinationV1().Leases(f.namespace).Get(t.Context(), fmt.Sprint("sharded-", shard), metav1.GetOptions{})).Spec
}

func (f *shardedFleet) edit(t *testing.T, name string, shard int, text string) {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"%d"}},"data":{"text":%q}}`, shardLabel, shard, text)
	testkit.Must(server.Admin().CoreV1().ConfigMaps(f.namespace).Patch(t.Context(), name, types.MergePatchType, patch, metav1.PatchOptions{}))
}

func (f *shardedFleet) awaitSecret(t *testing.T, name string, shard int, text string) (secret *corev1.Secret) {
	secrets := server.Admin().CoreV1().Secrets(f.namespace)
	eventually(t, func(c *assert.CollectT) {
		var err error
		secret, err = secrets.Get(t.Context(), name, metav1.GetOptions{})
		require.NoError(c, err)
		assert.Equal(c, strconv.Itoa(shard), secret.Labels[shardLabel])
		assert.Equal(c, text, string(secret.Data["text"]))
	})
	return secret
}

func TestThreeShardsAndAStandby(t *testing.T) {
	f := &shardedFleet{program: filepath.Join(t.TempDir(), "sharded"), namespace: newNamespace(t)}
	build := exec.Command("go", "build", "-o", f.program, "./examples/sharded")
	build.Dir, build.Stderr = cluster.Root(), os.Stderr
	require.NoError(t, build.Run())
	configMaps := server.Admin().CoreV1().ConfigMaps(f.namespace)
	cluster.Each(t, shardCount*perShard, func(ctx context.Context, i int) error {
		_, err := configMaps.Create(ctx, &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: testkit.Name(i), Labels: map[string]string{shardLabel: strconv.Itoa(i / perShard)}},
			Data:       map[string]string{"text": "first"},
		}, metav1.CreateOptions{})
		return err
	})
	for range shardCount + 1 {
		f.start(t)
	}
	holders := []*shardReplica{f.holder(t, 0, nil), f.holder(t, 1, nil), f.holder(t, 2, nil)}
	standby := f.replicas[slices.IndexFunc(f.replicas, func(r *shardReplica) bool { return !slices.Contains(holders, r) })]
	// Each step builds on the one before.
	step := func(name string, test func(*testing.T)) { require.True(t, t.Run(name, test)) }

	step("each replica caches a third, and syncs only that", func(t *testing.T) {
		for shard, r := range holders {
			for _, name := range namesInShard(shard) {
				f.awaitSecret(t, name, shard, "first")
			}
			assert.Equal(t, fmt.Sprintf("configMaps=%d secrets=0", perShard), servingLines(r, shard)[0].text)
			eventually(t, func(t *assert.CollectT) { assert.Equal(t, namesInShard(shard), distinctNames(r.syncs())) })
			assert.Len(t, r.secretWrites(), perShard)
		}
		assert.Empty(t, standby.syncs())
	})

	step("the standby takes over a stopped shard, with a spread restart", func(t *testing.T) {
		held := f.leaseOf(t, 0)
		require.NoError(t, holders[0].process.Signal(os.Interrupt))
		require.NoError(t, holders[0].wait(t), "an interrupt is a clean exit")
		assert.NotEqual(t, *held.HolderIdentity, *f.leaseOf(t, 0).HolderIdentity, "the Lease is released, and not left to expire")

		require.Same(t, standby, f.holder(t, 0, holders[0]))
		holders[0] = standby
		assert.Equal(t, fmt.Sprintf("configMaps=%d secrets=%[1]d", perShard), servingLines(standby, 0)[0].text)
		eventually(t, func(t *assert.CollectT) { assert.Equal(t, namesInShard(0), distinctNames(standby.syncs())) })
		syncs := standby.syncs()
		require.Len(t, syncs, perShard, "one sync for each object")
		assert.Greater(t, syncs[perShard-1].at.Sub(syncs[0].at), shardWindow/2)
		assert.Empty(t, standby.secretWrites())
	})

	step("a moved object is picked up, and the old shard cleans nothing up", func(t *testing.T) {
		name, writes := namesInShard(1)[0], holders[1].secretWrites()
		before := f.awaitSecret(t, name, 1, "first")

		f.edit(t, name, 2, "moved")

		assert.Equal(t, before.UID, f.awaitSecret(t, name, 2, "moved").UID)
		eventually(t, func(t *assert.CollectT) {
			assert.NotEmpty(t, holders[1].logged(name+`" message="not in this shard"`), "it sees a deletion")
		})
		assert.Equal(t, writes, holders[1].secretWrites())

		require.NoError(t, configMaps.Delete(t.Context(), name, metav1.DeleteOptions{}))
		eventually(t, func(t *assert.CollectT) {
			assert.Contains(t, holders[2].secretWrites(), "DELETE /api/v1/namespaces/"+f.namespace+"/secrets/"+name, "a real deletion is cleaned up")
		})
	})

	next := f.start(t)
	step("a replica that loses its Lease ends its syncs first", func(t *testing.T) {
		loser, name := holders[1], namesInShard(1)[1]
		loser.cutOff.Store(true) // its open watches go on, so the edit starts a write that hangs
		f.edit(t, name, 1, "second")

		require.Error(t, loser.wait(t))
		assert.NotEmpty(t, loser.logged("sharded: the Lease could not be renewed"))
		require.Same(t, next, f.holder(t, 1, loser))
		require.Len(t, loser.abandoned, 1)
		assert.Less(t, <-loser.abandoned, f.leaseOf(t, 1).AcquireTime.Time)
		f.awaitSecret(t, name, 1, "second")
	})
}
