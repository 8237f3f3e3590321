package fakeserver

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/ctrlsync/ctrlsync/fakeserver/internal/endstate"
)

// Scenario is a controller, and what happens to it. Its functions are called
// anew for each run, in virtual time, so they must create whatever they use.
type Scenario struct {
	// Server configures the server of each run.
	Server Options

	// Run is one life of the controller's process. It builds the controller on
	// config, and runs it until ctx ends. It is called again after a crash, and
	// after it has returned the error of a write that a fault refused or timed out.
	//
	// It must not listen on a socket or end the process. A controller-runtime
	// manager needs Metrics.BindAddress "0" and Controller.SkipNameValidation.
	Run func(ctx context.Context, config *rest.Config) error

	// Script does what users and the cluster do, through [Server.AdminConfig]. It
	// begins just before Run, and passes time with time.Sleep. A fault can hold
	// the controller up, so before a step that relies on its work, sleep for a
	// few minutes or call [Server.Settle]. The run's fault goes on after Settle.
	// Give any other wait a time limit, since nothing else ends it if the work
	// is never done.
	Script func(t *testing.T, s *Server)

	// Check, if not nil, is called once each run has settled.
	Check func(t *testing.T, s *Server)

	// Ignore lists the differences to accept, as "RESOURCE" or "RESOURCE:PATH",
	// such as "statefulsets:metadata.annotations". A path covers the fields below
	// it. It may name one item of a list, as in "status.conditions[type=Ready]",
	// and is otherwise about all items. A write that changes only ignored fields
	// is a heartbeat to Settle.
	Ignore []string

	// Seeds is the number of runs under [Server.Disturb]. Zero means 20.
	Seeds int
}

const (
	defaultSeeds = 20
	calmRuns     = 3
	// Three runs can agree by chance, as on the order of a small Go map. So this
	// many must agree before a difference is reported.
	calmRunsBeforeAReport = 20
)

// Explore runs a controller many times under faults, and fails the test if a
// fault changes how things end. Each run has its own server, bubble and subtest:
//
//  1. Three calm runs have no faults.
//  2. For each write that the controller stored in them, one run crashes the
//     controller just after that write, and one loses the reply. A crash ends
//     Run's context and cuts off its config.
//  3. For each resource that the controller watches and that changes, one run
//     makes its watches lag by four seconds.
//  4. Scenario.Seeds runs are under [Server.Disturb].
//
// A run fails if it ends with other objects than the calm runs did, if the
// controller creates more objects with generated names, if it does not settle as
// [Server.Settle] defines it, if Run returns early or panics, or if a panic
// reaches apimachinery's handlers, as one in a Reconcile does. The first run in
// which Script or Check fails is the last. So is a calm run in which the
// controller changes no object, unless there is a Check. To create 1,000 objects
// of one resource counts as a loop, even if that resource is ignored.
//
// These are not differences: Events and Leases, UIDs, resourceVersions,
// generations, managedFields, the values of times, generated suffixes, the order
// of any list, a zero in place of an unset field, and whatever differs among the
// calm runs, such as a random password. But a status.observedGeneration that is
// left behind is one, and so is the generated name of a deleted object in place
// of a living one's. Before Explore reports a difference, it makes 17 more calm
// runs to rule out chance. A controller that has restarted first gets two more
// hours, in case it spreads its first syncs.
//
// The priority queue of controller-runtime v0.23 and v0.24 can deadlock as it shuts
// down, which stops virtual time. Explore then begins that run again.
//
// The report gives each difference once, with the simplest fault that caused it,
// a timeline, and the -run flag that repeats that run. A repeat has the same
// faults, but goroutines may run in another order. It shows a longer timeline,
// and what the run writes to standard error through klog, which is otherwise
// dropped.
func Explore(t *testing.T, s Scenario) {
	t.Helper()
	x, err := newExploration(s)
	if err != nil {
		t.Fatalf("fakeserver: %v", err)
	}
	x.repeating = strings.Count(flag.Lookup("test.run").Value.String(), "/") > strings.Count(t.Name(), "/")
	for i := 1; i <= calmRuns && !x.stopped; i++ {
		if !x.subtest(t, fault{name: fmt.Sprint("calm_", i)}) {
			// The -run flag asks for other runs, which need this one all the same.
			x.try(t, fault{})
		}
	}
	if !x.stopped {
		for _, f := range planFaults(x.calm, cmp.Or(s.Seeds, defaultSeeds)) {
			if !x.stopped {
				x.subtest(t, f)
			}
		}
	}
	switch {
	case len(x.findings) > 0:
		t.Fatal(x.report())
	case x.stopped && !t.Failed():
		t.Skipf("fakeserver: Explore stopped at run %d, which was skipped.", x.runs)
	case len(x.calm) > 0 && !x.stopped:
		t.Logf("fakeserver: Explore found no problem in %d runs.%s", x.runs, x.notCompared())
	}
}

// exploration is the state of one call of Explore.
type exploration struct {
	Scenario
	ignore endstate.Rules

	calm      []*result
	findings  []*finding
	runs      int
	stopped   bool // further runs would tell nothing
	repeating bool // the user has picked runs with -run
}

func newExploration(s Scenario) (*exploration, error) {
	if s.Run == nil {
		return nil, errors.New("Scenario.Run is nil; set it to a function that runs the controller until its context ends")
	}
	if s.Seeds < 0 {
		return nil, fmt.Errorf("Scenario.Seeds is %d; use a positive number, or zero for %d", s.Seeds, defaultSeeds)
	}
	x := &exploration{Scenario: s}
	for _, entry := range s.Ignore {
		rule, err := endstate.ParseRule(entry)
		if err != nil {
			return nil, fmt.Errorf("Scenario.Ignore has %q; %w", entry, err)
		}
		x.ignore = append(x.ignore, rule)
	}
	return x, nil
}

// subtest reports whether the -run flag let the subtest run.
func (x *exploration) subtest(t *testing.T, f fault) (ran bool) {
	t.Run(f.name, func(t *testing.T) {
		ran = true
		x.try(t, f)
	})
	return ran
}

// try makes one run, and fails t if the run is the first to show a problem.
// Later ones pass, so that the output of go test stays as short as the report.
func (x *exploration) try(t *testing.T, f fault) {
	r := x.run(t, f)
	if r.state == nil && len(r.problems) == 0 {
		x.stopped = true // The test has been skipped, or has been told of a wrong setting.
		return
	}
	if r.state != nil && r.fault.isCalm() {
		x.calm = append(x.calm, r)
	} else if r.state != nil {
		if len(x.differences(r)) > 0 {
			x.addCalmRuns(t)
		}
		r.problems = append(x.differences(r), r.problems...)
	}
	x.record(t, r)
}

func (x *exploration) addCalmRuns(t *testing.T) {
	for len(x.calm) < calmRunsBeforeAReport && !x.stopped {
		r := x.run(t, fault{})
		if r.state == nil || len(r.problems) > 0 {
			x.record(t, r)
			return
		}
		x.calm = append(x.calm, r)
	}
}

func (x *exploration) baseline() (b endstate.Baseline) {
	for _, r := range x.calm {
		b = append(b, r.state)
	}
	return b
}

// differences compares a run that has settled with the calm ones.
func (x *exploration) differences(r *result) (problems []problem) {
	for _, d := range x.baseline().Compare(r.state) {
		problems = append(problems, differenceAt(d.Object, d.Path, d.Text))
	}
	for _, p := range r.surplus(x.calm) {
		// A surplus that stayed is among the differences already.
		if !slices.ContainsFunc(problems, func(other problem) bool { return other.key == p.key }) {
			problems = append(problems, p)
		}
	}
	return slices.DeleteFunc(problems, func(p problem) bool { return x.ignore.Cover(p.object.Resource, p.path) })
}

func (x *exploration) notCompared() string {
	varying := x.baseline().Varying()
	if len(varying) == 0 {
		return ""
	}
	return " These differ among the calm runs, and were not compared:\n" + strings.Join(firstOf(varying, 10), "\n")
}
