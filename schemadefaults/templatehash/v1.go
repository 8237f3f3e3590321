package templatehash

// This file is format version 1. Users store its results, so no change here may
// alter the text for a value that has one today.

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

const (
	null     = "null"
	maxDepth = 1000
)

var errTooDeep = errors.New("it refers to itself, or is nested more than 1000 levels deep")

func canonicalV1(template any) (string, error) {
	text, err := encodeUntyped(reflect.ValueOf(template), 0)
	if err == nil && text == null {
		err = errors.New("the template is nil")
	}
	return text, err
}

// encodeUntyped encodes the content of an interface. With no type to say that a list
// or map belongs here, a nil one is null, as it would be in JSON.
func encodeUntyped(v reflect.Value, depth int) (string, error) {
	if !v.IsValid() || (v.Kind() == reflect.Map || v.Kind() == reflect.Slice) && v.IsNil() {
		return null, nil
	}
	return encode(v, depth)
}

func encode(v reflect.Value, depth int) (string, error) {
	if depth++; depth > maxDepth {
		return "", errTooDeep
	}
	if encodesItself(v.Type()) {
		return encodeMarshaler(v, depth)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Interface:
		return encodeUntyped(v.Elem(), depth-1)
	case kind == reflect.Pointer && v.IsNil():
		return null, nil
	case kind == reflect.Pointer:
		return encode(v.Elem(), depth)
	case kind == reflect.Bool:
		return strconv.FormatBool(v.Bool()), nil
	case v.CanInt():
		return decimal(strconv.FormatInt(v.Int(), 10))
	case v.CanUint():
		return decimal(strconv.FormatUint(v.Uint(), 10))
	case v.CanFloat() && (math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0)):
		return "", fmt.Errorf("JSON has no number %v", v.Float())
	case v.CanFloat():
		return decimal(strconv.FormatFloat(v.Float(), 'e', -1, v.Type().Bits()))
	case v.Type() == reflect.TypeFor[json.Number]():
		return decimal(v.String())
	case kind == reflect.String:
		return quote(v.String()), nil
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8 && !encodesItself(v.Type().Elem()):
		return quote(base64.StdEncoding.EncodeToString(v.Bytes())), nil
	case kind == reflect.Slice || kind == reflect.Array:
		return encodeList(v, depth)
	case kind == reflect.Map:
		return encodeMap(v, depth)
	case kind == reflect.Struct:
		return encodeStruct(v, depth)
	}
	return "", fmt.Errorf("JSON has no form for a %s", v.Type())
}

// encodesItself is false for pointers and interfaces, which are followed first.
func encodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Marshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func encodeMarshaler(v reflect.Value, depth int) (string, error) {
	// A copy has an address for methods that want one, and takes the writes of
	// those that cache a result, as Quantity's do.
	pointer := reflect.New(v.Type())
	pointer.Elem().Set(v)
	if quantity, ok := pointer.Interface().(*resource.Quantity); ok {
		exact := quantity.AsDec()
		text, err := decimal(fmt.Sprintf("%de%d", exact.UnscaledBig(), -int64(exact.Scale())))
		return quote(text), err
	}
	encoded, err := json.Marshal(pointer.Interface())
	if err != nil {
		return "", err
	}
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber()
	var decoded any
	if err := decoder.Decode(&decoded); err != nil {
		return "", err
	}
	return encodeUntyped(reflect.ValueOf(decoded), depth)
}

func encodeList(v reflect.Value, depth int) (string, error) {
	items := make([]string, v.Len())
	for i := range items {
		var err error
		if items[i], err = encode(v.Index(i), depth); err != nil {
			return "", errorAt(strconv.Itoa(i), err)
		}
	}
	return "[" + strings.Join(items, ",") + "]", nil
}

func encodeMap(v reflect.Value, depth int) (string, error) {
	members := make(map[string]string, v.Len())
	for key, value := range v.Seq2() {
		name, err := keyName(key)
		if err != nil {
			return "", err
		}
		text, err := encode(value, depth)
		if err != nil {
			return "", errorAt(name, err)
		}
		if text != null || value.Kind() != reflect.Interface {
			members[name] = text
		}
	}
	return joinMembers(members), nil
}

func keyName(key reflect.Value) (string, error) {
	marshaler, isText := key.Interface().(encoding.TextMarshaler)
	switch {
	case key.Kind() == reflect.String:
		return key.String(), nil
	case isText:
		text, err := marshaler.MarshalText()
		return string(text), err
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10), nil
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10), nil
	}
	return "", fmt.Errorf("JSON has no form for a map key of type %s", key.Type())
}

func encodeStruct(v reflect.Value, depth int) (string, error) {
	fields, err := jsonFields(v)
	if err != nil {
		return "", err
	}
	members := make(map[string]string, len(fields))
	for name, field := range fields {
		if field.IsZero() {
			continue
		}
		text, err := encode(field, depth)
		if err != nil {
			return "", errorAt(name, err)
		}
		if !isUnset(field.Type(), text) {
			members[name] = text
		}
	}
	return joinMembers(members), nil
}

// isUnset finds the fields that say nothing although their memory is not all
// zero: an empty list, a struct of empty lists, a quantity parsed from "0".
func isUnset(t reflect.Type, text string) bool {
	switch {
	case text == null:
		return true
	case t.Kind() == reflect.Pointer || t.Kind() == reflect.Interface:
		return false
	case t == reflect.TypeFor[resource.Quantity]():
		return text == `"0"`
	case text == "{}" || text == "[]" || text == `""`:
		return !encodesItself(t) // A {} in a RawExtension is what the user wrote.
	}
	return false
}

// jsonFields returns the fields of a struct and of those that it embeds, by JSON
// name. Of two with one name, the less deeply embedded wins.
func jsonFields(v reflect.Value) (map[string]reflect.Value, error) {
	fields := map[string]reflect.Value{}
	level := []reflect.Value{v}
	for depth := 0; len(level) > 0; depth++ {
		if depth > maxDepth {
			return nil, errTooDeep
		}
		var embedded []reflect.Value
		names := map[string]bool{}
		for _, holder := range level {
			for i := range holder.NumField() {
				field, value := holder.Type().Field(i), holder.Field(i)
				tag := field.Tag.Get("json")
				name, _, _ := strings.Cut(tag, ",")
				isStruct := field.Type.Kind() == reflect.Struct || field.Type.Kind() == reflect.Pointer && field.Type.Elem().Kind() == reflect.Struct
				switch {
				case tag == "-":
					continue
				case field.Anonymous && isStruct && name == "":
					if value = reflect.Indirect(value); value.IsValid() {
						embedded = append(embedded, value)
					}
					continue
				case !field.IsExported() && (!field.Anonymous || !isStruct || encodesItself(field.Type)):
					continue
				case name == "":
					name = field.Name
				}
				if names[name] {
					return nil, fmt.Errorf("%s has two fields named %q", v.Type(), name)
				}
				if _, hidden := fields[name]; !hidden {
					fields[name], names[name] = value, true
				}
			}
		}
		level = embedded
	}
	return fields, nil
}

func joinMembers(members map[string]string) string {
	pairs := slices.Sorted(maps.Keys(members))
	for i, name := range pairs {
		pairs[i] = quote(name) + ":" + members[name]
	}
	return "{" + strings.Join(pairs, ",") + "}"
}

// quote does not use encoding/json, whose escapes have changed between releases.
func quote(s string) string {
	return `"` + strings.ReplaceAll(strings.ReplaceAll(s, `\`, `\\`), `"`, `\"`) + `"`
}

// decimal gives equal numbers one spelling: their significant digits, then a
// power of ten unless it is zero.
func decimal(number string) (string, error) {
	unsigned, negative := strings.CutPrefix(strings.ToLower(number), "-")
	mantissa, power, hasPower := strings.Cut(unsigned, "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	var exponent int64
	var err error
	if hasPower {
		exponent, err = strconv.ParseInt(power, 10, 33)
	}
	digits := strings.TrimLeft(whole+fraction, "0")
	if err != nil || strings.Trim(digits, "0123456789") != "" {
		return "", fmt.Errorf("%q is not a number, or is out of range", number)
	}
	text := strings.TrimRight(digits, "0")
	if text == "" {
		return "0", nil
	}
	if exponent += int64(len(digits) - len(text) - len(fraction)); exponent != 0 {
		text += "e" + strconv.FormatInt(exponent, 10)
	}
	if negative {
		text = "-" + text
	}
	return text, nil
}

// errorAt adds a step to the place that err names.
func errorAt(step string, err error) error {
	if errors.Is(err, errTooDeep) {
		return err // The place would be a thousand steps long.
	}
	return fmt.Errorf("%s: %w", step, err)
}
