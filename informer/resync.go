package informer

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// minPeriod is also client-go's least resync period.
const minPeriod = time.Second

// Resync says how often each kind is replayed to its handlers. The zero value
// resyncs nothing. A period is zero, for off, or at least a second.
//
// *Resync is a flag.Value and a pflag.Value; see [Resync.Set] for the syntax.
type Resync struct {
	_ struct{}

	// Default is the period of every kind that Kinds does not cover.
	Default time.Duration

	// Kinds holds the exceptions. A Kind of "*" covers the rest of its group.
	// Case and surrounding spaces in a name do not matter.
	Kinds map[schema.GroupKind]time.Duration
}

// Period returns the period of kind: its own entry, else its group's, else the
// default.
func (r Resync) Period(kind schema.GroupKind) time.Duration {
	period, _ := r.entryFor(kind)
	return period
}

func (r Resync) entryFor(kind schema.GroupKind) (period time.Duration, named bool) {
	if period, ok := lookUp(r.Kinds, kind); ok {
		return period, true
	}
	if period, ok := lookUp(r.Kinds, schema.GroupKind{Group: kind.Group, Kind: wildcard}); ok {
		return period, true
	}
	return r.Default, false
}

// Config returns the period of every object type in scheme, for the
// WithCustomResyncConfig option of a generated informer factory. Such a factory
// resyncs in bursts, as client-go does. It is an error if r is invalid, or
// names a kind or group that scheme lacks.
func (r Resync) Config(scheme *runtime.Scheme) (map[metav1.Object]time.Duration, error) {
	if scheme == nil {
		return nil, errors.New("informer: Resync.Config: the scheme is nil")
	}
	c := catalogOf(scheme)
	if err := r.check(c, "Resync"); err != nil {
		return nil, err
	}
	for _, name := range sortedNames(r.Kinds) {
		if !c.has(name) {
			return nil, fmt.Errorf("informer: Resync.Kinds[%q]: the scheme has no such kind", name)
		}
	}

	config := make(map[metav1.Object]time.Duration, len(c))
	for t, kinds := range c {
		period, err := r.sharedPeriod(kinds)
		if err != nil {
			return nil, fmt.Errorf("informer: Resync.Kinds: Go type %v: %w", t, err)
		}
		config[reflect.New(t).Interface().(metav1.Object)] = period
	}
	return config, nil
}

// sharedPeriod returns the one period of kinds that have the same Go type.
func (r Resync) sharedPeriod(kinds []schema.GroupKind) (time.Duration, error) {
	shared, setBy := r.Default, schema.GroupKind{}
	for _, kind := range kinds {
		period, named := r.entryFor(kind)
		if !named {
			continue
		}
		if !setBy.Empty() && period != shared {
			return 0, fmt.Errorf("it is both %s (%v) and %s (%v); give them one period", setBy, shared, kind, period)
		}
		shared, setBy = period, kind
	}
	return shared, nil
}

// Set adds a comma-separated list to r, in which a bare duration is the default:
//
//	10m,Pod=0,Deployment.apps=1h,*.example.com=5m
//
// A later entry replaces an earlier one for the same kind, so the flag can be
// repeated and can override settings made in code. On error r is unchanged.
func (r *Resync) Set(list string) error {
	next := Resync{Default: r.Default, Kinds: maps.Clone(r.Kinds)}
	for entry := range strings.SplitSeq(list, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		if err := next.setEntry(entry); err != nil {
			return fmt.Errorf("informer: resync %q: %w", entry, err)
		}
	}
	*r = next
	return nil
}

func (r *Resync) setEntry(entry string) error {
	name, value, named := strings.Cut(entry, "=")
	if !named {
		value = name
	}
	period, err := time.ParseDuration(strings.TrimSpace(value))
	if err != nil {
		return fmt.Errorf("%w; write a period like 10m, or a kind and a period like Deployment.apps=1h", err)
	}
	if err := checkPeriod(period); err != nil {
		return err
	}
	if !named {
		r.Default = period
		return nil
	}

	kind := schema.ParseGroupKind(strings.TrimSpace(name))
	if err := checkSyntax(kind); err != nil {
		return err
	}
	if r.Kinds == nil {
		r.Kinds = map[schema.GroupKind]time.Duration{}
	}
	maps.DeleteFunc(r.Kinds, func(other schema.GroupKind, _ time.Duration) bool { return fold(other) == fold(kind) })
	r.Kinds[kind] = period
	return nil
}

// String returns r in the syntax of [Resync.Set].
func (r *Resync) String() string {
	if r == nil {
		return ""
	}
	var entries []string
	for _, name := range sortedNames(r.Kinds) {
		entries = append(entries, fmt.Sprintf("%s=%v", name, r.Kinds[name]))
	}
	if r.Default != 0 {
		entries = slices.Insert(entries, 0, r.Default.String())
	}
	return strings.Join(entries, ",")
}

// Type names the value in pflag's help.
func (r *Resync) Type() string { return "periods" }

func (r Resync) check(c catalog, field string) error {
	err := checkPeriod(r.Default)
	if err != nil {
		err = fmt.Errorf("informer: %s.Default: %w", field, err)
	}
	return errors.Join(err, checkEntries(c, field+".Kinds", r.Kinds, func(_ schema.GroupKind, period time.Duration) error {
		return checkPeriod(period)
	}))
}

func checkPeriod(period time.Duration) error {
	if period != 0 && period < minPeriod {
		return fmt.Errorf("the period is %v; use at least %v, or 0 for no resync", period, minPeriod)
	}
	return nil
}
