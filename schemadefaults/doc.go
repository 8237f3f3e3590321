// Package schemadefaults removes, from a CustomResourceDefinition, the defaults
// that came with the Kubernetes types it embeds.
//
// The API server applies a CRD's defaults whenever it reads an object. So when
// a newer k8s.io/api adds a default to a field of a pod template, upgrading the
// CRD changes every stored template, and an operator that compares or hashes
// templates restarts every pod. Without the default in the CRD, the template
// stays as the user wrote it, and the pods made from it are defaulted as usual.
//
// [Strip] works on YAML or JSON text and changes no other byte. [StripObject]
// works on a decoded CRD. With zero [Options] they find pod specs, containers,
// volumes and the like by their fields, and leave the operator's own defaults
// alone. A default that the schema depends on, such as that of a list's key,
// stays and is reported with the reason.
//
// Removing a default can change a template as adding one does. If the CRD has
// been released, set Options.Baseline, so that only new defaults go. [Compare]
// lists the defaults, the operator's own included, by which a release would
// change stored objects.
//
// Most projects run the command in cmd/schemadefaults after controller-gen, and
// hash templates with the templatehash package.
//
// # Detection
//
// A schema is taken for a type of Kubernetes 1.34 if it has a few fields that are
// typical of it, and half of all its fields. These types are known:
//
//   - the specs of pods, jobs, cron jobs, deployments, stateful sets and daemon sets,
//     and through them pod and job templates;
//   - containers, probes and their handlers, container ports, env vars, valueFrom
//     and envFrom;
//   - volumes and VolumeSource, config map, CSI and projected sources, and the specs
//     of claims and persistent volumes;
//   - service specs and ports.
//
// Every default in a pod spec is selected. On a field of another known type, a default
// is selected only if k8s.io/api declares that value there. Any other value stays and
// is reported; to strip it too, make a second run with a path for it. Further down in
// such a type, every default is selected.
//
// An unknown field deeper in a detected type is taken to come from a newer Kubernetes.
// One at the top of the type is taken to be the operator's, and keeps its default. In
// the spec of a template, where either is likely, it is reported. A path or marker on
// the template leaves no such doubt.
//
// The default "" of a field called name is selected in a reference. That is an object
// with no other fields than key and optional, one that has both of those, or one that
// is marked "x-kubernetes-map-type: atomic", as LocalObjectReference is.
//
// These are the operator's, and are neither removed nor reported: the default on the
// field that embeds a type, those on fields beside the fields of an inlined type, and
// those in another project's types or in a much trimmed copy of a Kubernetes type.
//
// # Defaults that the schema needs
//
// A selected default stays if its field:
//
//   - is in x-kubernetes-list-map-keys, since the API server would refuse the CRD;
//   - is required, also through allOf, anyOf or minProperties, or is tested by oneOf
//     or not, since the server would refuse objects that were valid;
//   - is read by a CEL rule or its message, which might fail or give another answer;
//   - is inside a value that a rule uses whole, as in self == oldSelf, or that an enum
//     lists, since an unchanged manifest might be refused;
//   - is the specReplicasPath of the scale subresource, or a parent of it, since
//     /scale would fail.
//
// CEL rules are scanned, not compiled. The scan follows field selections, indexes, has,
// size, optionals and the macros over lists and maps. Any other use of a value counts
// as using it whole.
//
// With a baseline, a rule that uses a value whole keeps only the defaults that some
// released version of the CRD has at the same path, since no stored object was given
// the others. So a new self == oldSelf brings no stripped default back. A field that
// the rule names still keeps its default.
//
// # Text and its limits
//
// A default goes with its separating comma. A comment inside a value of several lines
// goes with it, and comments above and beside it stay. A schema that is left empty
// becomes {}. A Helm template with no CRD in it passes through, even if it is not YAML
// until rendered.
//
// A manifest is refused if it has more than:
//
//   - 64 MiB;
//   - 2,000,000 values. They are counted before parsing, by the punctuation that can
//     start one, also inside text. A CRD of 1 MB has about 20,000, and a file at the
//     limit can take more than a gigabyte of memory;
//   - 1,000 levels of nesting;
//   - in one document, 200 times as many values repeated by aliases as written out, or
//     a million.
package schemadefaults
