package crd

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// Load returns the definitions in a file, or in the YAML and JSON files of a
// folder. Like envtest, it skips other kinds and does not look into subfolders.
// It is an error if there is no definition.
func Load(path string) ([]*Definition, error) {
	files, err := filesAt(path)
	if err != nil {
		return nil, err
	}
	var all []*Definition
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			return nil, err
		}
		definitions, err := parseOnce(text)
		if err != nil {
			return nil, fmt.Errorf("read %s: %w", file, err)
		}
		all = append(all, definitions...)
	}
	if len(all) == 0 {
		return nil, errors.New("it holds no CustomResourceDefinition; name a file that does, or the folder that has such files directly in it")
	}
	return all, nil
}

func filesAt(path string) ([]string, error) {
	info, err := os.Stat(path)
	if errors.Is(err, os.ErrNotExist) {
		absolute, _ := filepath.Abs(path)
		return nil, fmt.Errorf("%s does not exist", absolute)
	} else if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	entries, err := os.ReadDir(path)
	var files []string
	for _, entry := range entries {
		if !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files, err
}

// parsed maps the digest of a file to its definitions. A test may start hundreds
// of servers, and a large CRD takes longer to parse than all the rest of one.
var parsed sync.Map

func parseOnce(text []byte) ([]*Definition, error) {
	digest := sha256.Sum256(text)
	if definitions, ok := parsed.Load(digest); ok {
		return definitions.([]*Definition), nil
	}
	definitions, err := parseFile(text)
	if err == nil {
		parsed.Store(digest, definitions)
	}
	return definitions, err
}

func parseFile(text []byte) ([]*Definition, error) {
	const bytesToTellJSON = 4096
	decoder := yaml.NewYAMLOrJSONDecoder(transform.NewReader(bytes.NewReader(text), unicode.BOMOverride(transform.Nop)), bytesToTellJSON)
	var all []*Definition
	for {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		var document map[string]any
		if json.Unmarshal(raw.Raw, &document) != nil {
			continue // It is empty or a list, such as a JSON patch, and so no CRD.
		}
		definitions, err := definitionsIn(document)
		if err != nil {
			return nil, err
		}
		all = append(all, definitions...)
	}
}

// definitionsIn also looks into a list, which is what kubectl get prints.
func definitionsIn(document map[string]any) (all []*Definition, _ error) {
	if document["kind"] == GroupVersionKind.Kind {
		definition, err := Parse(document)
		return []*Definition{definition}, err
	}
	items, _ := document["items"].([]any)
	for _, item := range items {
		content, _ := item.(map[string]any)
		definitions, err := definitionsIn(content)
		if err != nil {
			return nil, err
		}
		all = append(all, definitions...)
	}
	return all, nil
}
