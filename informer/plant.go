package informer

import (
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/ctrlsync/ctrlsync/internal/nilcheck"
)

// Plant registers a typed informer of a [Factory] with a generated factory, whose
// accessors and listers for that kind then use it. The compiler infers C and N:
//
//	err := informer.Plant(generated, deployments)
//
// It is an error if the generated factory has another informer for the kind, so
// plant before its accessor is first used.
//
// Whichever factory starts first runs the informer. The generated factory's
// transform, which runs before the Factory's, and its shard selector apply only
// if the informer has not started; otherwise that is logged. Its namespace, list
// options and resync periods do not apply.
func Plant[C any, N ~func(C, time.Duration) cache.SharedIndexInformer](
	generated interface {
		InformerFor(runtime.Object, N) cache.SharedIndexInformer
	}, inf cache.SharedIndexInformer,
) error {
	if nilcheck.IsNil(generated) {
		return errors.New("informer: plant: the generated factory is nil")
	}
	ours, ok := inf.(interface{ ownSource() *source })
	if !ok {
		return fmt.Errorf("informer: plant %T: it is not an informer that a Factory returned", inf)
	}
	src := ours.ownSource()
	switch {
	case src.id.form != typedForm:
		return fmt.Errorf("informer: plant %s: a generated factory needs typed objects; use For or ForCluster", src.id)
	case inf.IsStopped():
		return fmt.Errorf("informer: plant %s: the informer has stopped", src.id)
	}
	registered := generated.InformerFor(src.example, func(C, time.Duration) cache.SharedIndexInformer { return inf })
	if registered.GetStore() != inf.GetStore() { // the same through any wrapper
		return fmt.Errorf("informer: plant %s: the generated factory already has an informer for it; plant before its accessor is first used", src.id)
	}
	return nil
}

func (s *sharedInformer) ownSource() *source { return s.source }
