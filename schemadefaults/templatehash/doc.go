// Package templatehash gives a pod template, or any other value, a hash that
// survives upgrades of the operator and of k8s.io/api.
//
// Store the result of [Of] on what you make from the template, in an annotation, a
// label or a name. Later, ask [Matches] whether that was made from the current
// template. That does not tell whether somebody has edited it since.
// docs/templatehash.md in the repository has a recipe that puts such an edit back.
//
// # What changes a hash
//
// The hash depends on what the template says, not on the Go types that hold it.
// Fields count by their JSON names, and a field that is zero and not a pointer
// counts as absent. So new fields, reordered fields, nil against empty, and
// 1000m against 1 change nothing. Map entries, list items and pointers that are
// not nil always count, so the hash changes if a field that holds zero is turned
// into a pointer.
//
// In untyped data, everything counts but the order of keys and the keys whose value
// is null. The JSON of a type that has MarshalJSON or MarshalText is untyped data,
// so as a rule the hash changes when a type is given one of those.
//
// # Format, version 1
//
// This format will not change. The hash is "v1-" and the first 16 lower-case hex
// digits of the SHA-256 of the value's canonical text:
//
//	$ printf '%s' '{"spec":{"containers":[{"image":"web:1","name":"web"}]}}' | sha256sum | cut -c1-16
//	b60e34ee58722c6e
//
// The text looks like JSON without white space. The first of these rules that fits a
// value applies:
//
//  1. A nil pointer, or an interface that is nil or holds a nil map or slice, is null.
//  2. Any other pointer or interface has the text of what it refers to.
//  3. A resource.Quantity is its exact value as a number, in quotes: 500m is "5e-1".
//  4. A type with MarshalJSON or MarshalText, on the value or its pointer, has the
//     text of its JSON, read as untyped data.
//  5. A boolean is true or false.
//  6. An integer, a float or a json.Number is a number, as below.
//  7. A string is its bytes in quotes, with a backslash before each " and \, and no
//     other escape.
//  8. A byte slice is its standard, padded base64, in quotes.
//  9. A slice or an array is [, the items separated by commas, and ].
//  10. A map or a struct is {, the members separated by commas, and }.
//
// A number is 0, or else a - if it is negative, its digits without leading or trailing
// zeros, and e with the power of ten unless that is zero. 7 is 7, 8080 is 808e1, and
// -1.5 is -15e-1. A float counts as the shortest decimal that reads back as the same
// float of its size.
//
// A member is its name as a string, a colon and its value. Members are sorted by the
// bytes of their names.
//
// A map's members are all its entries, except that null values are left out if the
// map's value type is an interface. A key that is not a string is named by its
// MarshalText, or else by its decimal digits.
//
// A struct's members are its exported fields, named by their json tag or else as in
// Go. A field tagged "-" is left out, and tag options such as omitempty and string
// have no effect. An embedded struct with no name in its tag contributes its fields.
// Of two fields with one name, the less deeply embedded counts; a tie is an error. A
// field is left out if any of these holds:
//
//   - it has the zero value of its Go type;
//   - its text is null;
//   - it is a resource.Quantity that equals zero;
//   - its text is {}, [] or "", and it is not a pointer, an interface or a type with
//     one of the two Marshal methods.
package templatehash
