package compat_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/ctrlsync/ctrlsync/internal/test/scenario"
	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/update"
)

func TestTheEnqueuerAndThePolicyWorkOnControllerRuntimesQueue(t *testing.T) {
	testkit.AllowVirtualTime()
	writes := scenario.EventWrites(t, scenario.ToolsRecord, scenario.MixedFleetOnQueue(func() scenario.Queue { return priorityqueue.New[cache.ObjectName]("") }))
	assert.Equal(t, map[string]int{"SyncSuccess": 200, "SyncFatalError": 100, "SyncIncomplete": 100}, writes)
}

func TestOnlyAFatalIsTerminalToControllerRuntime(t *testing.T) {
	ctx, cause := testkit.Silent(t.Context()), errors.New("boom")
	for _, opts := range []update.Options{{Terminal: reconcile.TerminalError}, {}} {
		policy, err := update.NewPolicy[string](opts)
		require.NoError(t, err)

		_, err = policy.Result(ctx, "a", update.FromError(reconcile.TerminalError(cause)))
		require.ErrorIs(t, err, cause)
		require.NotErrorIs(t, err, reconcile.TerminalError(nil))

		_, err = policy.Result(ctx, "a", update.Fatal(cause))
		assert.Equal(t, opts.Terminal != nil, errors.Is(err, reconcile.TerminalError(nil)))
	}
}
