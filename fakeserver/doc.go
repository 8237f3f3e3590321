// Package fakeserver runs a whole controller in a unit test, with no cluster,
// binary or socket, and finds the bugs that need a crash, a lost reply or a
// stale cache. The controller need use nothing else of ctrlsync.
//
// [Explore] runs a [Scenario] many times in virtual time, each time with another
// fault, and reports each fault that changes how things end. It needs no
// assertion.
//
// [New] starts the server that Explore uses. It takes the place of envtest:
// [Server.Config] works with controller-runtime and with any client-go client,
// in virtual or real time. It serves Kubernetes' own kinds and your CRDs, applies
// defaults, and collects garbage.
//
// [Serve] puts generated fake clientsets and the dynamic fake on the same store.
// They then set UIDs, resourceVersions and generations, answer a stale update with
// Conflict, keep status and spec apart, and honour generateName, finalizers,
// preconditions, dry runs and selectors. They do no defaulting or garbage
// collection. A write straight to a clientset's Tracker gets a version and an
// event, and is never refused, but its Delete skips finalizers.
//
// On either server, [Server.Lag], [Server.Expire] and [Server.LoseReply] each
// cause one fault, and [Server.Disturb] a seeded mix that a right controller
// survives. Inside [Bubble], [Server.Settle] passes virtual time until the
// controller has stopped writing. A test that fails logs the server's last writes
// and faults.
//
// Importing the package changes two variables of
// k8s.io/apimachinery/pkg/util/runtime. It removes the entry of ErrorHandlers that
// throttles by the real clock, which would sleep for decades of virtual time. It
// adds one to PanicHandlers, which does nothing outside Explore.
package fakeserver
