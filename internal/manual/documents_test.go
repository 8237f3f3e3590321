package manual_test

import (
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../..")

// filesEnding returns the text of each file with this extension, by path.
func filesEnding(t *testing.T, extension string) map[string]string {
	t.Helper()
	files := map[string]string{}
	require.NoError(t, fs.WalkDir(repository, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(name) != extension {
			return err
		}
		text, err := fs.ReadFile(repository, name)
		files[name] = strings.ReplaceAll(string(text), "\r\n", "\n")
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

// skipInAModuleDownload skips a test that needs the whole repository. The documents
// quote and link into the nested modules, which a download leaves out.
func skipInAModuleDownload(t *testing.T) {
	t.Helper()
	if len(filesEnding(t, ".mod")) == 1 {
		t.Skip("the nested modules are missing, as in a module download")
	}
}

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestTheGoInTheDocumentsIsQuotedFromCompiledCode(t *testing.T) {
	skipInAModuleDownload(t)
	var sources []string
	for _, text := range filesEnding(t, ".go") {
		sources = append(sources, squeeze(text))
	}
	blocks := 0
	for name, text := range filesEnding(t, ".md") {
		for _, block := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			blocks++
			quoted := slices.ContainsFunc(sources, func(source string) bool { return strings.Contains(source, squeeze(block[1])) })
			assert.True(t, quoted, "%s quotes code that no Go file has:\n%s", name, block[1])
		}
	}
	assert.Positive(t, blocks)
}

func TestTheDocumentsLinkToFilesThatExist(t *testing.T) {
	skipInAModuleDownload(t)
	code, link := regexp.MustCompile("(?s)```.*?```|`[^`]*`"), regexp.MustCompile(`\]\(([^):#]+)[)#]`)
	for name, text := range filesEnding(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(code.ReplaceAllString(text, ""), -1) {
			_, err := fs.Stat(repository, path.Join(path.Dir(name), match[1]))
			assert.NoError(t, err, name)
		}
	}
}
