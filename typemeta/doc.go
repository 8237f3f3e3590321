// Package typemeta gives objects their apiVersion and kind.
//
// client-go's typed clients and informers clear both, so an owner reference
// built from such an object is refused, and a handler that serves several kinds
// cannot tell them apart. A [Filler] finds them again in a scheme.
//
// Set [Filler.Transform] as an informer's transform, and its handlers and
// listers see the kind. For other objects use [Filler.Fill] on one that is
// yours, and [Filled], [Filler.GVK] or [Filler.ControllerRef] on one from a
// cache: those three never write to their argument. [Filler.SetController]
// gives a child its owner, and refuses one that the garbage collector would not
// accept.
package typemeta
