package informer

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"
)

// logUnusedNames logs, once, each kind in the options for which no informer has
// been requested. NewFactory cannot tell a misspelt name from a dynamic kind's.
func (f *Factory) logUnusedNames(logger klog.Logger) {
	f.mu.Lock()
	unused := f.unusedNames
	f.unusedNames = nil
	f.mu.Unlock()
	for _, setting := range unused {
		logger.Info("No informer uses this setting; check its kind and group", "field", setting.field, "name", setting.name.String())
	}
}

// namedSetting is an entry in one of the options' maps.
type namedSetting struct {
	field string
	name  schema.GroupKind
}

func (o Options) namedSettings() []namedSetting {
	var settings []namedSetting
	for _, name := range sortedNames(o.Resync.Kinds) {
		settings = append(settings, namedSetting{"Options.Resync.Kinds", name})
	}
	for _, name := range sortedNames(o.Kinds) {
		settings = append(settings, namedSetting{"Options.Kinds", name})
	}
	return settings
}
