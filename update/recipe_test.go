package update_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestDeletingHealthyObjectsGivesNoWarning(t *testing.T) {
	var names []string
	for i := range 100 {
		names = append(names, testkit.Name(i))
	}
	for loud, wantWarnings := range map[bool]int{false: 0, true: len(names)} {
		synctest.Test(t, func(t *testing.T) {
			r := newRecipe(t, names...)
			r.loudNotFound = loud
			r.start(func(_ context.Context, name string) update.Status {
				if _, err := r.children.Get(name); err != nil {
					return update.Incomplete(errors.New("the child is not ready")).Quiet()
				}
				return update.Noop("")
			})
			r.server.Settle()

			// Each child's deletion arrives while its owner is still in the cache.
			r.server.Lag("poddisruptionbudgets", 20*time.Millisecond)
			for _, name := range names {
				require.NoError(t, r.client.PolicyV1().PodDisruptionBudgets(testkit.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
				require.NoError(t, r.client.CoreV1().ConfigMaps(testkit.Namespace).Delete(t.Context(), name, metav1.DeleteOptions{}))
			}
			r.server.Settle()

			assert.Len(t, r.events.Events(), wantWarnings)
		})
	}
}

func TestAChildThatLeavesTheCacheIsReportedThoughAlreadyExistsIsQuiet(t *testing.T) {
	besideStock(t, func(t *testing.T, r *recipe) {
		r.start(func(ctx context.Context, name string) update.Status {
			if _, err := r.children.Get(name); err == nil {
				return update.Noop("")
			}
			err := r.createChild(ctx, name)
			if apierrors.IsAlreadyExists(err) {
				return update.FromError(err).Quiet()
			}
			return update.FromError(err)
		})
		time.Sleep(time.Second)
		require.Equal(t, metav1.ConditionTrue, r.ready().Status)

		r.labelChild(nil)
		time.Sleep(time.Second)
		assert.Equal(t, metav1.ConditionFalse, r.ready().Status)
		assert.Empty(t, r.events.Events())

		time.Sleep(11 * time.Minute) // The limit, and the backoff that is then under way.
		assert.Contains(t, r.log.String(), "already exists")
		if !r.stock {
			assert.Equal(t, []string{"SyncRecoverableError"}, r.events.Reasons())
		}
	})
}

func TestAConditionFollowsAnErrorThatChangesOnlyItsCode(t *testing.T) {
	besideStock(t, func(t *testing.T, r *recipe) {
		var code atomic.Int32
		code.Store(503)
		r.start(func(context.Context, string) update.Status {
			return update.Recoverable(fmt.Errorf("the registry answered %d", code.Load()))
		})
		time.Sleep(time.Minute)
		require.Equal(t, "the registry answered 503", r.ready().Message)

		code.Store(401)
		time.Sleep(11 * time.Minute)
		assert.Equal(t, "the registry answered 401", r.ready().Message)
	})
}

func TestAnErrorWithANewRequestIDEachTimeFollowsItsBackoff(t *testing.T) {
	besideStock(t, func(t *testing.T, r *recipe) {
		r.start(func(context.Context, string) update.Status {
			return update.Recoverable(fmt.Errorf("request %d failed", r.syncs.Load()))
		})
		time.Sleep(time.Hour)

		assert.Less(t, r.syncs.Load(), int32(50))
		assert.LessOrEqual(t, r.statusWrites.Load(), int32(20), "one in five minutes, and the first Conflicts")
	})
}

func TestASyncThatUsesUpItsDeadlineStillWritesItsStatus(t *testing.T) {
	besideStock(t, func(t *testing.T, r *recipe) {
		var hangs atomic.Bool
		r.start(func(ctx context.Context, _ string) update.Status {
			if hangs.Load() {
				<-ctx.Done()
			}
			return update.FromError(context.Cause(ctx))
		})
		time.Sleep(time.Second)
		require.Equal(t, metav1.ConditionTrue, r.ready().Status)

		hangs.Store(true)
		r.labelChild(map[string]string{"child": "edited"})
		time.Sleep(syncTimeout + time.Second)

		assert.Equal(t, metav1.ConditionFalse, r.ready().Status)
		assert.Equal(t, context.DeadlineExceeded.Error(), r.ready().Message)
	})
}

func TestASyncThatAShutdownCutsShortLeavesItsStatusAlone(t *testing.T) {
	besideStock(t, func(t *testing.T, r *recipe) {
		var stops atomic.Bool
		r.start(func(ctx context.Context, _ string) update.Status {
			if stops.Load() {
				r.stop(errors.New("terminated signal received"))
			}
			return update.FromError(context.Cause(ctx)) // This is what net/http returns.
		})
		time.Sleep(time.Second)

		stops.Store(true)
		r.labelChild(map[string]string{"child": "edited"})
		time.Sleep(time.Second)

		assert.Equal(t, metav1.ConditionTrue, r.ready().Status)
	})
}

func TestAKindWithNoStatusSubresourceIsReported(t *testing.T) {
	besideStock(t, func(t *testing.T, r *recipe) {
		r.client.PrependReactor("update", "poddisruptionbudgets", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return action.GetSubresource() == "status", nil, apierrors.NewNotFound(action.GetResource().GroupResource(), "web")
		})
		r.start(func(context.Context, string) update.Status { return update.Noop("") })
		time.Sleep(11 * time.Minute)

		assert.Contains(t, r.log.String(), "not found")
		if !r.stock {
			assert.Equal(t, []string{"SyncRecoverableError"}, r.events.Reasons())
		}
	})
}
