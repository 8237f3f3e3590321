package schemadefaults_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"reflect"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/ctrlsync/ctrlsync/schemadefaults"
)

type object = map[string]any

const header = `apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.example.com
spec:
  group: example.com
  versions:
  - name: v1
    schema:
      openAPIV3Schema:
        properties:
          spec:
`

// headerLines is the line on which the schema of spec starts, less one.
const headerLines = 12

// widget returns a CRD with the given YAML as the schema of its spec.
func widget(spec string) string {
	var text strings.Builder
	for line := range strings.Lines(strings.TrimPrefix(spec, "\n")) {
		if line != "\n" {
			text.WriteString("            ")
		}
		text.WriteString(line)
	}
	return header + text.String()
}

func widgetOf(t *testing.T, spec object) string {
	t.Helper()
	text, err := yaml.Marshal(spec)
	require.NoError(t, err)
	return widget(string(text))
}

func paths(paths ...string) schemadefaults.Options { return schemadefaults.Options{Paths: paths} }

func strip(t *testing.T, manifest string, opts schemadefaults.Options) (string, []schemadefaults.Finding) {
	t.Helper()
	out, findings, err := schemadefaults.Strip([]byte(manifest), opts)
	require.NoError(t, err)
	return string(out), findings
}

// fates returns the reason for each finding by its path; "" if it was removed.
func fates(t *testing.T, findings []schemadefaults.Finding) map[string]string {
	t.Helper()
	reasons := map[string]string{}
	for _, f := range findings {
		require.Equal(t, f.Removed, f.Reason == "", "%+v", f)
		reasons[f.Path] = f.Reason
	}
	return reasons
}

func pathsOf(findings []schemadefaults.Finding, removed bool) []string {
	var paths []string
	for _, f := range findings {
		if f.Removed == removed {
			paths = append(paths, f.Path)
		}
	}
	return paths
}

// schemaOf returns a schema with the fields of T, as controller-gen lays it out.
func schemaOf[T any]() object { return schemaOfType(reflect.TypeFor[T]()) }

func schemaOfType(t reflect.Type) object {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return schemaOfType(t.Elem())
	case kind == reflect.Slice:
		return object{"items": schemaOfType(t.Elem())}
	case kind == reflect.Map:
		return object{"additionalProperties": schemaOfType(t.Elem())}
	case kind != reflect.Struct || !strings.HasPrefix(t.PkgPath(), "k8s.io/api/"):
		return object{}
	}
	properties := object{}
	for i := range t.NumField() {
		field := schemaOfType(t.Field(i).Type)
		if name, _, _ := strings.Cut(t.Field(i).Tag.Get("json"), ","); name != "" {
			properties[name] = field
		} else if inlined, ok := field["properties"].(object); ok {
			maps.Copy(properties, inlined)
		}
	}
	return object{"properties": properties}
}

// field returns the schema at path below root, adding what is missing.
func field(root object, path string) object {
	down := func(key string) {
		if _, ok := root[key].(object); !ok {
			root[key] = object{}
		}
		root = root[key].(object)
	}
	for path = strings.TrimPrefix(path, "."); path != ""; path = strings.TrimPrefix(path, ".") {
		length := strings.IndexAny(path+".", ".[{")
		name := path[:length]
		switch path[0] {
		case '[':
			down("items")
			path = path[len("[]"):]
			continue
		case '{':
			down("additionalProperties")
			path = path[len("{}"):]
			continue
		case '"':
			quoted, _ := strconv.QuotedPrefix(path) // a bad name fails the comparison later
			name, _ = strconv.Unquote(quoted)
			length = max(len(quoted), 1)
		}
		down("properties")
		down(name)
		path = path[length:]
	}
	return root
}

// kubectlReads decodes a manifest with kubectl's code, which shares no parser
// with Strip.
func kubectlReads(manifest []byte) ([]object, error) {
	var documents []object
	for decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096); ; {
		var document object
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		documents = append(documents, document)
	}
}

// rootSchemas returns the schemas of the CRDs in documents by "name/version".
func rootSchemas(documents []object) map[string]object {
	roots := map[string]object{}
	get := func(value any, keys ...string) any {
		for _, key := range keys {
			fields, _ := value.(object)
			value = fields[key]
		}
		return value
	}
	for _, document := range documents {
		name, _ := get(document, "metadata", "name").(string)
		versions, _ := get(document, "spec", "versions").([]any)
		for _, version := range versions {
			versionName, _ := get(version, "name").(string)
			if root, ok := get(version, "schema", "openAPIV3Schema").(object); ok {
				roots[name+"/"+versionName] = root
			}
		}
	}
	return roots
}

// requireOnlyReportedDefaultsWent checks the central promise: out parses to in,
// less exactly the defaults that findings report as removed.
func requireOnlyReportedDefaultsWent(t *testing.T, in, out []byte, findings []schemadefaults.Finding) {
	t.Helper()
	want, err := kubectlReads(in)
	require.NoError(t, err)
	got, err := kubectlReads(out)
	require.NoError(t, err, "%s", out)
	roots := rootSchemas(want)
	for _, f := range findings {
		require.Contains(t, roots, f.CRD+"/"+f.Version)
		schema := field(roots[f.CRD+"/"+f.Version], f.Path)
		require.Contains(t, schema, "default", f.Path)
		if f.Removed {
			delete(schema, "default")
		}
	}
	require.Equal(t, want, got)
}

func toJSON(t *testing.T, manifest, indent string) string {
	t.Helper()
	compact, err := yaml.YAMLToJSON([]byte(manifest))
	require.NoError(t, err)
	if indent == "" {
		return string(compact)
	}
	var indented bytes.Buffer
	require.NoError(t, json.Indent(&indented, compact, "", indent))
	return indented.String() + "\n"
}
