package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func squeeze(code string) string { return strings.Join(strings.Fields(code), " ") }

// anchors returns the names that GitHub gives to a page's headings.
func anchors(page string) (names []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.+)`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		names = append(names, strings.ReplaceAll(words, " ", "-"))
	}
	return names
}

// Each Go snippet in the docs is a passage of a Go file, so it compiles.
func TestDocsQuoteRealCodeAndLinkToRealFiles(t *testing.T) {
	t.Chdir("..")
	var code strings.Builder
	pages := map[string]string{}
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if ext := filepath.Ext(path); err == nil && (ext == ".go" || ext == ".md") {
			var text []byte
			if text, err = os.ReadFile(path); ext == ".go" {
				code.WriteString(squeeze(string(text)))
			} else {
				pages[path] = string(text)
			}
		}
		return err
	}))
	require.Contains(t, pages["README.md"], "```go")
	for path, text := range pages {
		for _, snippet := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(text, -1) {
			if !strings.Contains(code.String(), squeeze(snippet[1])) {
				t.Errorf("%s has a snippet that is in no Go file:\n%s", path, snippet[1])
			}
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target, anchor := path, link[2]
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s has a broken link: %v", path, err)
			} else if page, ok := pages[target]; ok && anchor != "" {
				assert.Contains(t, anchors(page), anchor, "%s links to a heading that is not in %s", path, target)
			}
		}
	}
}
