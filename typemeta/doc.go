// Package typemeta gives objects their apiVersion and kind.
//
// client-go's typed clients and informers clear both, so an owner reference
// built from such an object is refused, and a handler that serves several kinds
// cannot tell them apart. A custom resource even has them after a list, and loses
// them at its first update. A [Filler] finds them again in a scheme.
//
// # In a cache
//
// Set [Filler.Transform] as an informer's transform, and its handlers and listers
// see the kind:
//
//	filler := typemeta.New(scheme.Scheme)
//	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(filler.Transform))
//
// The same function goes into informer.Options.Transform and controller-runtime's
// DefaultTransform. In controller-runtime a ByObject transform replaces the default
// one, so call it there too. No scheme can tell the kind of an object from the
// metadata client; informer.ForMetadata fills that in.
//
// # For one object
//
// Use [Filler.Fill] on an object that is yours, such as a client's reply. Objects
// from a lister or a handler are shared, so give them to [Filled], [Filler.GVK] or
// [Filler.ControllerRef], which never write to their argument.
//
// [Filler.SetController] gives a child its owner, and refuses one that the garbage
// collector would not accept. On OpenShift it needs a permission on the owner's
// finalizers.
package typemeta
