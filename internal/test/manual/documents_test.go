package manual_test

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var repository = os.DirFS("../../..")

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

var (
	codeBlock  = regexp.MustCompile("(?s)```.*?```")
	inlineCode = regexp.MustCompile("`[^`]*`")
	heading    = regexp.MustCompile(`(?m)^#+ (.*)$`)
)

// sections returns the text under each heading of a document, by the heading's anchor.
func sections(document string) map[string]string {
	document = codeBlock.ReplaceAllString(document, "")
	bodies, punctuation := heading.Split(document, -1)[1:], regexp.MustCompile(`[^\w -]`)
	byAnchor := map[string]string{}
	for i, match := range heading.FindAllStringSubmatch(document, -1) {
		byAnchor[strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-")] = bodies[i]
	}
	return byAnchor
}

// tableRows returns the cells of each row of the tables in text, without their headers.
func tableRows(text string) (rows [][]string) {
	for line := range strings.Lines(text) {
		switch {
		case strings.HasPrefix(line, "|---"):
			rows = rows[:len(rows)-1]
		case strings.HasPrefix(line, "|"):
			cells := strings.Split(line, "|")
			for i := range cells {
				cells[i] = strings.TrimSpace(cells[i])
			}
			rows = append(rows, cells[1:len(cells)-1])
		}
	}
	return rows
}

func TestTheDocumentsLinkToFilesAndHeadingsThatExist(t *testing.T) {
	skipInAModuleDownload(t)
	documents, link := filesEnding(t, ".md"), regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`)
	for name, text := range documents {
		for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(codeBlock.ReplaceAllString(text, ""), ""), -1) {
			target, anchor := name, match[2]
			if match[1] != "" {
				target = path.Join(path.Dir(name), match[1])
			}
			_, err := fs.Stat(repository, target)
			require.NoError(t, err, name)
			if anchor != "" {
				assert.Contains(t, slices.Collect(maps.Keys(sections(documents[target]))), anchor, "%s links to %s", name, target)
			}
		}
	}
}

// Each headline row of the README links to a section of the performance page. Its
// figures must all be in one row of that section's tables, and in the same order.
func TestTheREADMEsFiguresAreThoseOfThePerformancePage(t *testing.T) {
	documents := filesEnding(t, ".md")
	performance, link := sections(documents["docs/performance.md"]), regexp.MustCompile(`\(docs/performance\.md#([^)]+)\)`)
	headlines := tableRows(sections(documents["README.md"])["what-it-changes"])
	require.NotEmpty(t, headlines)

	for _, headline := range headlines {
		match := link.FindStringSubmatch(headline[0])
		require.NotNil(t, match, "the row %q does not link to its method", headline)
		figures := slices.DeleteFunc(slices.Clone(headline[1:]), func(cell string) bool { return cell == "" })
		measured := slices.ContainsFunc(tableRows(performance[match[1]]), func(row []string) bool {
			return len(row) > len(figures) && slices.Equal(row[1:1+len(figures)], figures)
		})
		assert.True(t, measured, "no row under #%s begins with the figures %q", match[1], figures)
	}
}
